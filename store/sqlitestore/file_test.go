package sqlitestore_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/sqlitestore"
)

func isGone(t *testing.T, d driver.Driver, holder *sqltest.Claim) {
	t.Helper()
	holder.Held = true
	if st, err := d.Renew(t.Context(), holder.Claim); err != nil || st.State != driver.Gone {
		t.Errorf("Renew = %v, %v; want gone", st.State, err)
	}
}

func TestHolderIsToldThatItsFileHasGone(t *testing.T) {
	t.Parallel()
	removeAll := func(path string) error {
		return errors.Join(os.Remove(path), os.Remove(path+"-wal"), os.Remove(path+"-shm"))
	}
	for name, harm := range map[string]func(path string) error{
		"Deleted":           os.Remove,
		"DeletedWithItsLog": removeAll,
		"ReplacedByAnEmptyOne": func(path string) error {
			return errors.Join(os.WriteFile(path+".new", nil, 0o600), os.Rename(path+".new", path))
		},
		"DeletedAndMadeByAnotherProcess": func(path string) error {
			other := exec.Command(os.Args[0])
			other.Env = append(os.Environ(), "SQLITESTORE_TEST_FILE="+path)
			return errors.Join(removeAll(path), other.Run())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "locks.db")
			open := sqltest.ByURL(fileURL(path))
			d := open(t)
			holder := sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding)
			time.Sleep(2 * time.Millisecond) // tokens follow the clock
			if err := harm(path); err != nil {
				t.Fatal(err)
			}
			isGone(t, d, holder)
			if next := sqltest.Enqueue(t, open(t), "a", time.Hour, driver.Holding); next.Token <= holder.Token {
				t.Errorf("token %d came after %d", next.Token, holder.Token)
			}
			sqltest.Enqueue(t, d, "a", time.Hour, driver.Waiting)
		})
	}
}

func TestHolderIsToldThatItsFolderHasGone(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	d := sqltest.ByURL(fileURL(filepath.Join(folder, "locks.db")))(t)
	holder := sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding)
	if err := os.RemoveAll(folder); err != nil {
		t.Fatal(err)
	}
	isGone(t, d, holder)
	if err := os.Mkdir(folder, 0o700); err != nil {
		t.Fatal(err)
	}
	sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding)
}

func TestBorrowedPoolWhoseFileHasGoneIsRefused(t *testing.T) {
	t.Parallel()
	s := sqliteserver.Start(t)
	d := sqlitestore.New(testserver.DB(t, s))
	defer func() { _ = d.Close() }()
	holder := sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding)
	var path string
	if err := s.Row("SELECT file FROM pragma_database_list", &path); err != nil || os.Remove(path) != nil {
		t.Fatalf("%q was not removed (%v)", path, err)
	}
	isGone(t, d, holder)
	_, err := d.Enqueue(t.Context(), sqltest.NewClaim("a", time.Hour).Claim)
	if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "deleted or replaced") {
		t.Errorf("got %v, want a refusal with the cause", err)
	}
}
