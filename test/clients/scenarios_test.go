//go:build unix

package clients

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/once"
	_ "github.com/baton/baton/store/redisstore"
)

// long is a lease that outlasts every wait of a test: if the claim goes, it was removed.
const long = "ttl=600000"

var scenarios = map[string]func(stage){
	"exclusion against Go":          exclusion,
	"order":                         order,
	"modes":                         modes,
	"time-out and cancelling":       givingUp,
	"a loss":                        loss,
	"a killed server":               killedServer,
	"a stopped server":              stoppedServer,
	"once":                          runsOnce,
	"once after a crash":            onceAfterACrash,
	"a signal to the process group": signalToTheGroup,
	"an exit without a close":       exitWithoutAClose,
	"a socket":                      socket,
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	for _, language := range languages {
		for name, scenario := range scenarios {
			t.Run(language.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				language.client.install(t)
				store := redisserver.Start(t).URL()
				scenario(stage{t, language, store, locktest.Open(t, store, baton.TTL(time.Minute))})
			})
		}
	}
}

func (s stage) expectBusy(name string) {
	s.Helper()
	if _, err := s.locker.Lock(s.Context(), name, baton.Wait(0)); !errors.Is(err, baton.ErrBusy) {
		s.Fatalf("a try from Go got %v, want busy", err)
	}
}

func exclusion(s stage) {
	const name = "库存 a+b%20,\nunlock 1🔒"
	a, first := s.start(), locktest.Lock(s, s.locker, name)
	a.do("lock a", escape(name), long, "owner="+escape(name))
	waiting := s.awaitClaims(name, 2)[1]
	a.expectSilence("a")
	locktest.Unlock(s, first)
	if token := a.held("a"); token <= first.Token() || token != waiting.Token || waiting.Owner != name {
		s.Errorf("the token is %d after %d, and the claim was %+v", token, first.Token(), waiting)
	}
	s.expectBusy(name)
	a.do("unlock a").expect("a released")
	s.awaitClaims(name, 0)
}

func order(s stage) {
	a, first := s.start(), locktest.Lock(s, s.locker, "x")
	a.do("lock a x", long)
	s.awaitClaims("x", 2)
	between := locktest.QueueUp(s, s.locker, "x")
	a.do("lock b x", long)
	s.awaitClaims("x", 4)
	a.do("lock c x", long)
	s.awaitClaims("x", 5)

	locktest.Unlock(s, first)
	a.held("a")
	between.MustStillWait(s)
	a.do("unlock a").expect("a released")
	second := between.Await(s)
	a.expectSilence("b")
	locktest.Unlock(s, second)
	a.held("b")
	a.expectSilence("c")
	a.do("unlock b").held("c")
}

func modes(s stage) {
	a := s.start()
	for _, mode := range []string{"shared=1", "limit=2"} {
		name := mode[:5]
		a.do("lock a", name, mode, long).held("a")
		a.do("lock b", name, mode, long).held("b")
		s.expectBusy(name)
	}
	a.do("lock c limit limit=2 wait=0").expect("c error busy")

	tokens := a.do("lock d n2,n1", long).expect("d held")
	if claims := s.awaitClaims("n", 2); tokens != fmt.Sprint(claims[1].Token, ",", claims[0].Token) {
		s.Errorf("the tokens are %s, and the claims %+v", tokens, claims)
	}
	a.do("unlock d").expect("d released")

	a.do("lock e min min-hold=600000", long).held("e")
	a.do("unlock e").expect("e released")
	s.expectBusy("min")
	a.do("lock f x ttl=4000 grace=2000").expect("f error invalid")
}

func givingUp(s stage) {
	a := s.start()
	locktest.Lock(s, s.locker, "x")
	a.do("lock a x wait=0").expect("a error busy")
	began := time.Now()
	a.do("lock b x wait=3000", long).expect("b error busy")
	if took := time.Since(began); took < 3*time.Second {
		s.Errorf("it gave up after %v", took)
	}
	s.awaitClaims("x", 1)

	a.do("lock c x", long)
	s.awaitClaims("x", 2)
	a.do("cancel c").expect("c error cancelled")
	s.awaitClaims("x", 1)
	a.do("lock d y").held("d")
}

func loss(s stage) {
	a := s.start()
	a.do("lock a x").held("a")
	a.do("lock b y", long).held("b")
	locktest.Must(s, s.locker.Break(s.Context(), "x"))
	a.expect("a lost")
	a.do("unlock a").expect("a error lost")
	a.do("unlock b").expect("b released")

	a.do("lock c z max-hold=4000", long).held("c")
	a.expect("c lost")
	a.do("unlock c").expect("c error lost")
	s.awaitClaims("", 0)
}

func killedServer(s stage) {
	a := s.start()
	a.do("lock a x", long).held("a")
	a.do("once b key payload").expect("b running 0")
	a.do("lock c x", long)
	s.awaitClaims("x", 2)
	locktest.Must(s, a.server().Kill())
	a.expect("a lost")
	a.expect("b lost")
	a.expect("c error unavailable")
	a.do("unlock a").expect("a error lost")
	a.do("done b value").expect("b error lost")
	a.do("lock d y").held("d")
	a.do("unlock d").expect("d released")
}

// The hold first outlasts its lease, which shows that renewals reach the client's timer.
func stoppedServer(s stage) {
	a := s.start()
	a.do("lock a x ttl=6000").held("a")
	time.Sleep(6 * time.Second)
	a.expectSilence("a")
	server := a.server()
	s.Cleanup(func() { _ = server.Signal(syscall.SIGCONT) })
	locktest.Must(s, testserver.Signal(server, syscall.SIGSTOP))
	a.expect("a lost")
	next := locktest.Lock(s, s.locker, "x")
	a.do("unlock a").expect("a error lost")

	locktest.Must(s, server.Signal(syscall.SIGCONT))
	a.do("lock b x wait=0").expect("b error busy")
	locktest.Unlock(s, next)
}

func runsOnce(s stage) {
	a, value := s.start(), strings.Repeat("é +%\n", 100_000)
	a.do("once a key payload scope=s").expect("a running 0")
	a.do("once b key payload scope=s").expect("b error in-flight")
	a.do("fail a").expect("a error failed")
	a.do("once c key payload scope=s").expect("c running 0")
	a.do("once d key payload scope=s wait=60000")
	a.do("done c", escape(value)).expect("c result " + escape(value))
	a.expect("d result " + escape(value))
	a.do("once e key other scope=s").expect("e error mismatch")

	guard, err := once.New(s.locker, once.Scope("s"))
	locktest.Must(s, err)
	fromGo := func(context.Context) ([]byte, error) { return []byte("go"), nil }
	if got, replayed, err := guard.Do(s.Context(), "key", []byte("payload"), fromGo); string(got) != value || !replayed {
		s.Errorf("Go got %.20q, %v and %v", got, replayed, err)
	}
	a.do("forget f key scope=s").expect("f forgotten")
	_, _, err = guard.Do(s.Context(), "key", []byte("payload"), fromGo)
	locktest.Must(s, err)
	a.do("once g key payload scope=s").expect("g result go")

	a.do("once h key payload").expect("h running 0")
	a.do("unsure h").expect("h error interrupted")
	a.do("once i key payload").expect("i error interrupted")
}

func onceAfterACrash(s stage) {
	crashed, a := s.start(), s.start()
	crashed.do("once a key payload").expect("a running 0")
	crashed.kill()
	a.do("once a key payload wait=50000").expect("a error interrupted")
	a.do("once b key payload wait=50000 retry-interrupted=1").expect("b running 1")
	a.do("done b value").expect("b result value")
	a.do("once c key payload").expect("c result value")
}

func signalToTheGroup(s stage) {
	a := s.start()
	a.do("lock a x", long).held("a")
	locktest.Must(s, syscall.Kill(-a.cmd.Process.Pid, syscall.SIGTERM))
	locktest.Must(s, a.server().Signal(syscall.SIGTERM)) // systemd signals every process of a service
	a.expect("actor signalled")
	a.do("lock b y").held("b")
	s.expectBusy("x")
	a.do("unlock a").expect("a released")
}

func exitWithoutAClose(s stage) {
	a := s.start()
	a.do("lock a x", long).held("a")
	a.do("lock b x", long)
	s.awaitClaims("x", 2)
	server := a.server()
	a.do("exit")
	s.awaitClaims("x", 0)
	awaitEnd(s.T, server)
	if <-a.exited; !a.cmd.ProcessState.Success() {
		s.Errorf("the actor ended with %v", a.cmd.ProcessState)
	}
}

func socket(s stage) {
	dir := testserver.Dir(s)
	path := filepath.Join(dir, "s")
	server := &testserver.Process{Args: []string{"baton", "serve", "--store", s.store, "--socket", path}, Dir: dir, Ready: listens("unix", path)}
	a := s.start("ACTOR_SOCKET=" + path)
	a.do("lock a x").expect("a error unavailable")
	testserver.Start(s, server)
	a.do("lock b x", long).held("b")
	s.expectBusy("x")
	server.Restart(s)
	a.expect("b lost")
	a.do("lock c y", long).held("c")

	a.do("lock d y", long)
	s.awaitClaims("y", 2)
	server.Signal(syscall.SIGTERM)
	testserver.Eventually(s, "the socket is free", func() bool { return server.Ready() != nil })
	testserver.Start(s, &testserver.Process{Args: server.Args, Dir: testserver.Dir(s), Ready: server.Ready})
	a.expect("d error unavailable") // the old server ends its waits
	a.do("lock e z", long).held("e")
	s.expectBusy("y")
	a.kill()
	s.awaitClaims("y", 0)
}

func listens(network, addr string) func() error {
	return func() error {
		conn, err := net.Dial(network, addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
