package serve

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

var badLines = map[string]string{
	"lock":                                "error 0 code=invalid",
	"lock x name=y":                       "error 0 code=invalid",
	"lock 0 name=y":                       "error 0 code=invalid",
	"lock -2 name=y":                      "error 0 code=invalid",
	"lock 9223372036854775808 name=y":     "error 0 code=invalid",
	"\x00\xff\xfe":                        "error 0 code=invalid",
	"lock 2":                              "error 2 code=invalid",
	"lock 2 y":                            "error 2 code=invalid",
	"lock 2 name=":                        "error 2 code=invalid",
	"lock 2 name=a+b":                     "error 2 code=invalid",
	"lock 2 name=%zz":                     "error 2 code=invalid",
	"lock 2 name=%FF":                     "error 2 code=invalid",
	"lock 2 name=y name=":                 "error 2 code=invalid",
	"lock 2 name=y wait=-1":               "error 2 code=invalid",
	"lock 2 name=y wait=1.5":              "error 2 code=invalid",
	"lock 2 name=y wait=1 wait=2":         "error 2 code=invalid",
	"lock 2 name=y ttl=0":                 "error 2 code=invalid",
	"lock 2 name=y ttl=99999999999999999": "error 2 code=invalid",
	"lock 2 name=y ttl=4000 grace=1001":   "error 2 code=invalid",
	"lock 2 name=y shared=yes":            "error 2 code=invalid",
	"lock 2 name=y limit=0":               "error 2 code=invalid",
	"once 2":                              "error 2 code=invalid",
	"once 2 key=k keep=0":                 "error 2 code=invalid",
	"forget 2":                            "error 2 code=invalid",

	"lock 2 name=" + strings.Repeat("y", 513):        "error 2 code=invalid",
	"lock 2" + strings.Repeat(" name=y", maxNames+1): "error 2 code=invalid",
	"lock 2" + strings.Repeat(" a=", maxFields+1):    "error 2 code=invalid",

	// From a later version.
	"hello 2 version=2":        "error 2 code=unsupported",
	"lock 2 name=y priority=1": "error 2 code=unsupported",
	"once 2 key=k priority=1":  "error 2 code=unsupported",

	// About the hold that is open.
	"lock 1 name=y":    "error 0 code=invalid",
	"unlock 1 force=1": "error 0 code=unsupported",
	"unlock 1 %":       "error 0 code=invalid",
	"done 1":           "error 0 code=invalid",
	"steal 1":          "error 0 code=unsupported",
	"unlock 2":         "error 2 code=unknown",
}

func TestABadLineGetsAnErrorAndHarmsNoHold(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		c := f.connect()
		c.send("lock 1 name=x").expect("granted 1")
		for text, want := range badLines {
			if got := c.send("%s", text).expect("error"); !strings.HasPrefix(got.raw, want+" message=") {
				t.Errorf("%.60q got %q, want %q", text, got.raw, want)
			}
		}
		f.expectClaims("x:holding")
		c.send(" \r\n\nunlock 1\r").expect("ok 1")
	})
}

func TestALineThatIsTooLong(t *testing.T) {
	t.Parallel()
	bubble(t, func(t *testing.T, f fixture) {
		c, long := f.connect(), strings.Repeat("a", maxLine)
		c.send("lock 1 name=x").expect("granted 1")
		c.send("once 2 key=k payload=%s", long).expect("error 2 code=invalid")
		c.send("once 3 key=k").expect("run 3")
		c.send("done 3 value=%s", long).expect("error 3 code=not-kept")
		c.send("once 4 key=k").expect("error 4 code=not-kept")
		c.send("unlock 1").expect("ok 1")
	})
}

func TestALineThatIsCutOffIsNotObeyed(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		c := f.connect()
		c.send("once 1 key=k").expect("run 1")
		_, _ = io.WriteString(c, "done 1 value=hal")
		_ = c.Close()
		f.expectClaims("")
		f.connect().send("once 1 key=k").expect("error 1 code=interrupted")
	})
}

func TestAnotherConnectionsHoldIsOutOfReach(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		holder, other := f.connect(), f.connect()
		holder.send("lock 1 name=x").expect("granted 1")
		for _, verb := range []string{"unlock", "cancel", "done", "failed", "unsure"} {
			other.send("%s 1", verb).expect("error 1 code=unknown")
		}
		other.send("lock 1 name=x wait=0").expect("error 1 code=busy holder=tester")
		_ = other.Close()
		f.expectClaims("x:holding")
		holder.send("unlock 1").expect("ok 1")
	})
}

func TestNamesStayText(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		c := f.connect()
		for _, name := range []string{"a b", "a\nunlock 1", "库存/é🔒", "100%", "a+b=c", "\x00", "%20"} {
			fields := reply(nil).text("name", name).text("owner", name)
			c.send("lock 1%s", fields).expect("granted 1")
			f.expectClaims(name + ":holding")
			if got := c.send("lock 2 wait=0%s", fields).expect("error 2 code=busy").get("holder"); got != name {
				t.Errorf("the holder is %q, want %q", got, name)
			}
			c.send("unlock 1").expect("ok 1")
		}
	})
}

func TestAClientThatStopsReadingDelaysNobody(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		deaf, other := f.connect(), f.connect()
		deaf.send("lock 1 name=x").expect("granted 1")
		const flood = maxUnsent / 20 // their answers are several times maxUnsent
		sent := make(chan struct{})
		go func() {
			defer close(sent)
			_, _ = io.WriteString(deaf, strings.Repeat("unlock 2\n", flood))
		}()
		time.Sleep(10 * testTTL)
		select {
		case <-sent:
			t.Error("the server keeps answers without limit")
		default:
		}
		began := time.Now()
		other.send("lock 1 name=y").expect("granted 1")
		other.send("unlock 1").expect("ok 1")
		other.send("lock 2 name=x wait=0").expect("error 2 code=busy")
		if took := time.Since(began); took > 0 {
			t.Errorf("the other client waited for %v", took)
		}
		for range flood {
			deaf.expect("error 2 code=unknown")
		}
		deaf.send("unlock 1").expect("ok 1")
	})
}

func TestClaimsPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	bubble(t, func(t *testing.T, f fixture) {
		c := f.connect()
		c.send("lock 1 name=x").expect("granted 1")
		for id := range maxClaims/maxNames - 1 {
			c.send("lock %d%s", 10+id, strings.Repeat(" name=x", maxNames))
		}
		c.send("lock 2%s", strings.Repeat(" name=y", maxNames-1)).expect("granted 2")
		c.send("lock 3 name=z").expect("error 3 code=too-many")
		c.send("once 4 key=k").expect("error 4 code=too-many")
		f.connect().send("lock 1 name=z").expect("granted 1")
		c.send("unlock 2").expect("ok 2")
		c.send("lock 5 name=y").expect("granted 5")
	})
}

// FuzzParse checks that a line which is accepted means the same when it is written again.
func FuzzParse(f *testing.F) {
	for text := range badLines {
		f.Add(text)
	}
	f.Add("lock 7 name=a%20b\tname=%e5%ba%93 wait=3000 owner=")
	f.Fuzz(func(t *testing.T, text string) {
		l, err := readLine(bufio.NewReaderSize(strings.NewReader(text+"\n"), 16))
		if err != nil {
			t.Fatal(err)
		}
		if l.err != nil {
			answer := string(reply(nil).outcome(l.id, l.err))
			if strings.Count(answer, "\n") != 1 || !utf8.ValidString(answer) || len(answer) > 2000 {
				t.Fatalf("the answer is %q", answer)
			}
			return
		}
		if l.verb == "" {
			return
		}
		again := reply(nil).begin(l.verb, l.id)
		for _, f := range l.fields {
			again = again.text(f.key, f.value)
		}
		if got := parse(string(again)); l.id < 1 || fmt.Sprint(got) != fmt.Sprint(l) {
			t.Fatalf("%v became %v", l, got)
		}
	})
}

// FuzzConnection checks that no input harms a hold of another connection, or outlives its own.
func FuzzConnection(f *testing.F) {
	f.Add("lock 1 name=x\nlock 2 name=y name=z\ncancel 1\nunlock 2\nlock 3 name=y shared=1 grace=5000")
	f.Add("once 1 key=k\nonce 2 key=k wait=9\ndone 1 value=v\nunsure 2\nforget 3 key=k")
	f.Fuzz(func(t *testing.T, input string) {
		bubble(t, func(t *testing.T, f fixture) {
			holder := f.connect()
			holder.send("lock 1 name=x").expect("granted 1")
			var output strings.Builder
			f.server.Serve(strings.NewReader(input+"\n"), &output)
			if !strings.Contains(input, "min-hold") {
				f.expectClaims("x:holding")
			}
			holder.send("unlock 1").expect("ok 1")
		})
	})
}
