package addresses_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the passwords")
	count = flag.Int("passwords", 12, "how many passwords each server gets")
)

// mark stands between the odd characters of a password, so that a message with any
// piece of it, in any encoding, is found.
const mark = "zq7k"

// A login is a user, and a password with marks in it.
type login struct{ user, password string }

func logins(n int) (all []login) {
	random := rand.New(rand.NewPCG(*seed, 0))
	odd := append(strings.Split("!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~ \t\n09Aé密🔑"+"@@//??==&&::", ""), "%41", "://", "tcp(")
	for i := range n {
		pieces := make([]string, 2+random.IntN(4))
		for j := range pieces {
			for range random.IntN(3) {
				pieces[j] += odd[random.IntN(len(odd))]
			}
		}
		all = append(all, login{fmt.Sprint("user", i), strings.Join(pieces, mark)})
	}
	return all
}

func (l login) in(form string, encode func(string) string) string {
	return strings.NewReplacer("{user}", l.user, "{password}", encode(l.password)).Replace(form)
}

func percentEncode(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func expectNoMark(t *testing.T, address, message string) {
	t.Helper()
	if strings.Contains(strings.ToLower(message), mark) {
		t.Errorf("%q shows its password: %s", address, message)
	}
}

func addRedisUsers(t *testing.T, all []login, nodes ...*testserver.Process) {
	for _, node := range nodes {
		for _, l := range all {
			command(t, node, "ACL", "SETUSER", l.user, "on", ">"+l.password, "~*", "&*", "+@all")
		}
	}
}

// withUsers start servers that have these users, and return the forms of their addresses.
var withUsers = map[string]func(t *testing.T, all []login) (forms []string){
	"redis": func(t *testing.T, all []login) []string {
		server, _ := identities(t)
		s, tlsAddr, socket := secureRedis(t, server)
		sentinel, cluster, redlock := sentinelOf(t, s.Addrs[0]), redisserver.OneNodeCluster(t), redisserver.Redlock(t, redisserver.Durable...)
		addRedisUsers(t, all, append(redlock.Nodes, s.Nodes[0], sentinel, cluster.Nodes[0])...)
		return []string{
			"redis://{user}:{password}@" + s.Addrs[0] + "/0",
			"redis://" + s.Addrs[0] + "?username={user}&password={password}",
			"rediss://{user}:{password}@" + tlsAddr + "?tls_ca=" + server.Cert,
			"redis+unix://{user}:{password}@" + socket,
			"redis+sentinel://{user}:{password}@" + sentinel.Addr + "/m",
			"redis+sentinel://" + sentinel.Addr + "/m?sentinel_username={user}&sentinel_password={password}",
			"redis+cluster://{user}:{password}@" + cluster.Addrs[0] + "?restart_grace=0",
			"redlock://{user}:{password}@" + strings.Join(redlock.Addrs, ","),
		}
	},
	"postgres": func(t *testing.T, all []login) []string {
		s := pgserver.Start(t)
		for _, l := range all {
			execute(t, s, "CREATE ROLE "+l.user+" SUPERUSER LOGIN PASSWORD '"+strings.ReplaceAll(l.password, "'", "''")+"'")
		}
		return []string{
			"postgres://{user}:{password}@" + s.Addrs[0] + "/postgres",
			"postgresql://" + s.Addrs[0] + "/postgres?user={user}&password={password}",
		}
	},
	"mysql": func(t *testing.T, all []login) []string {
		s := mysqlserver.Start(t)
		for _, l := range all {
			execute(t, s, "CREATE USER "+l.user+" IDENTIFIED BY '"+strings.NewReplacer(`\`, `\\`, "'", "''").Replace(l.password)+"'",
				"GRANT ALL ON baton.* TO "+l.user)
		}
		return []string{
			"mysql://{user}:{password}@" + s.Addrs[0] + "/baton",
			"mysql://{user}:{password}@tcp(" + s.Addrs[0] + ")/baton",
			"mariadb://" + s.Addrs[0] + "/baton?user={user}&password={password}",
		}
	},
	"etcd": func(t *testing.T, all []login) []string {
		s := etcdserver.StartWith(t, "http://"+testserver.Addr(t), "--bcrypt-cost=4")
		call := func(method string, request map[string]string) {
			body, _ := json.Marshal(request)
			resp, err := http.Post("http://"+s.Addrs[0]+"/v3/auth/"+method, "application/json", strings.NewReader(string(body)))
			if err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusOK {
				t.Fatal(method, resp, err)
			}
		}
		call("role/add", map[string]string{"name": "root"})
		for _, l := range append([]login{{"root", "secret"}}, all...) {
			call("user/add", map[string]string{"name": l.user, "password": l.password})
			call("user/grant", map[string]string{"user": l.user, "role": "root"})
		}
		call("enable", map[string]string{})
		return []string{"etcd://{user}:{password}@" + s.Addrs[0] + "/baton"}
	},
	"zookeeper": func(t *testing.T, all []login) []string {
		s := zkserver.Start(t)
		conn := zkserver.Client(t, s.Addrs...)
		defer conn.Close()
		for _, l := range all {
			if _, err := conn.Create("/"+l.user, nil, 0, zk.DigestACL(zk.PermAll, l.user, l.password)); err != nil {
				t.Fatal(err)
			}
		}
		return []string{"zookeeper://{user}:{password}@" + s.Addrs[0] + "/{user}"}
	},
}

func TestAnyPasswordConnectsAndIsNeverShown(t *testing.T) {
	t.Parallel()
	for name, start := range withUsers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all := logins(*count)
			for _, form := range start(t, all) {
				expectLogin(t, all[0].in(`export STORE="`+form+`"`, percentEncode))
				for _, l := range all {
					expectLogin(t, l.in(form, percentEncode))
					wrong := login{l.user, l.password + "x"}.in(form, percentEncode)
					err := tryOpen(t.Context(), wrong)
					if expectNoMark(t, wrong, fmt.Sprint(err)); !errors.Is(err, baton.ErrRefused) {
						t.Errorf("%q, a wrong password: got %v", wrong, err)
					}
					raw := l.in(form, func(password string) string { return password })
					expectNoMark(t, raw, fmt.Sprint(tryOpen(t.Context(), raw)))
				}
			}
		})
	}
}

// expectLogin also reads what "baton doctor" would print.
func expectLogin(t *testing.T, address string) {
	t.Helper()
	locker, err := baton.Open(t.Context(), address)
	if err != nil {
		t.Errorf("%q: %v", address, err)
		return
	}
	defer func() { _ = locker.Close() }()
	if err := locker.Do(t.Context(), "job", func(context.Context) error { return nil }, baton.Wait(0)); err != nil {
		t.Errorf("%q: %v", address, err)
	}
	if examiner, ok := locker.Driver().(driver.Examiner); ok {
		expectNoMark(t, address, fmt.Sprint(examiner.Examine(t.Context())))
	}
}

// Each address is wrong, with or without encoding, so that none reaches a server.
func TestNoBadAddressShowsItsPassword(t *testing.T) {
	t.Parallel()
	down := testserver.Addr(t)
	forms := []string{
		"{user}:{password}@tcp(" + down + ")/db?poll=never",
		`DATABASE_URL="postgres://{user}:{password}@` + down + `/db?tls=perhaps"`,
		`"redis://{user}:{password}@` + down + "/0?tls=perhaps",
		"k8s://shop?server=https://{user}:{password}@" + down,
		"s3://locks?endpoint=https://{user}:{password}@" + down,
	}
	for _, scheme := range []string{
		"redis", "rediss", "redis+unix", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster", "redlock", "postgres",
		"postgresql", "jdbc:postgresql", "mysql", "mariadb", "etcd", "zookeeper", "k8s", "s3", "sqlite", "memory", "unknown",
	} {
		forms = append(forms,
			scheme+"://{user}:{password}@"+down+"/0?tls=perhaps",
			scheme+"://{user}:{password}@"+down+"x/0",
			scheme+"://"+down+"/0?tls=perhaps&password={password}",
			scheme+"://"+down+"/0?tls=true,password={password}",
			scheme+"://"+down+"/0?tls=perhaps?password={password}")
	}
	for _, form := range forms {
		for _, l := range logins(300) {
			for _, address := range []string{l.in(form, percentEncode), l.in(form, func(password string) string { return password })} {
				err := tryOpen(t.Context(), address)
				if expectNoMark(t, address, fmt.Sprint(err)); !errors.Is(err, baton.ErrInvalid) {
					t.Errorf("%q: got %v", address, err)
				}
			}
		}
	}
}
