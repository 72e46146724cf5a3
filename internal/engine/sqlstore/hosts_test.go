package sqlstore

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/baton/baton/driver"
)

// A fakeServer answers every request in the same way.
type fakeServer struct {
	Server
	err error
}

var errHangs = errors.New("no answer comes")

func (f *fakeServer) Writable(ctx context.Context) error {
	if errors.Is(f.err, errHangs) {
		<-ctx.Done()
		return ctx.Err()
	}
	return f.err
}

func (*fakeServer) Classify(err error) error { return err }

func TestARequestMovesToTheHostThatTakesWrites(t *testing.T) {
	errDown := errors.New("connection reset")
	for name, c := range map[string]struct {
		hosts  []error
		asked  []int
		resent bool
		err    error
	}{
		"the first host is kept while it works":  {[]error{nil, nil}, []int{0}, false, nil},
		"a replica has changed nothing":          {[]error{ErrReadOnly, ErrReadOnly, nil}, []int{0, 2}, false, nil},
		"a host that failed may have committed":  {[]error{errDown, nil}, []int{0, 1}, true, nil},
		"a host that hangs may have committed":   {[]error{errHangs, nil}, []int{0, 1}, true, nil},
		"with no primary the error is returned":  {[]error{errDown, ErrReadOnly}, []int{0}, false, errDown},
		"a refusal is not taken to another host": {[]error{driver.ErrRefused, nil}, []int{0}, false, driver.ErrRefused},
		"a lone replica is a refusal":            {[]error{ErrReadOnly}, []int{0}, false, driver.ErrRefused},
	} {
		synctest.Test(t, func(t *testing.T) {
			var hosts []Database
			for _, err := range c.hosts {
				hosts = append(hosts, &fakeServer{err: err})
			}
			s := New(Config{Hosts: hosts})
			defer s.workers.Stop()
			var asked []int
			resent, err := s.attempt(t.Context(), func(ctx context.Context, db Database) error {
				asked = append(asked, slices.Index(hosts, db))
				return writable(ctx, db)
			})
			if !slices.Equal(asked, c.asked) || resent != c.resent || !errors.Is(err, c.err) {
				t.Errorf("%s: asked %v, resent %v, error %v; want %v, %v, %v", name, asked, resent, err, c.asked, c.resent, c.err)
			}
		})
	}
}

func TestAHostThatRefusesAClientInUseMayHaveBeenReplaced(t *testing.T) {
	for other, want := range map[error]string{nil: "moved", ErrReadOnly: "refused", errHangs: "unknown"} {
		synctest.Test(t, func(t *testing.T) {
			s := New(Config{Hosts: []Database{&fakeServer{err: driver.ErrRefused}, &fakeServer{err: other}}})
			defer s.workers.Stop()
			s.prepared.Store(true)
			got := "unknown"
			if _, err := s.attempt(t.Context(), writable); err == nil {
				got = "moved"
			} else if errors.Is(err, driver.ErrRefused) {
				got = "refused"
			}
			if got != want {
				t.Errorf("when the other host answers %v, the request is %s, want %s", other, got, want)
			}
		})
	}
}

func TestARequestThatLosesARaceIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Hosts: []Database{&fakeServer{}}})
		defer s.workers.Stop()
		tries := 0
		resent, err := s.attempt(t.Context(), func(context.Context, Database) error {
			if tries++; tries < 100 {
				return ErrAgain
			}
			return nil
		})
		if tries != 100 || resent || err != nil {
			t.Errorf("%d tries, resent %v, error %v", tries, resent, err)
		}
	})
}
