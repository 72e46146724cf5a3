package echobaton_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/baton/baton"
	"github.com/baton/baton/contrib/echobaton"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/store/memstore"
)

var errOrder = errors.New("no luck")

// authenticate also recovers, to show that the context is usable after a panic.
func authenticate(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) (err error) {
		defer func() {
			if v := recover(); v != nil {
				err = fmt.Errorf("%v", v)
			}
			err = errors.Join(err, c.Request().Context().Err())
		}()
		c.Set("user", c.Request().Header.Get("X-User"))
		return next(c)
	}
}

func newRouter(t *testing.T, createOrder echo.HandlerFunc) *echo.Echo {
	locker, err := baton.New(memstore.New())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	router := echo.New()
	router.HTTPErrorHandler = func(err error, c echo.Context) {
		if !c.Response().Committed {
			_ = c.String(http.StatusInternalServerError, "failed: "+err.Error())
		}
	}

	guard, err := idempotent.New(locker, echobaton.Caller(func(c echo.Context) string { return c.Get("user").(string) }))
	if err != nil {
		log.Fatal(err)
	}
	router.POST("/createOrder", createOrder, authenticate, echobaton.Middleware(guard))
	router.GET("/createOrder", createOrder, authenticate, echobaton.Middleware(guard))
	return router
}

func send(router http.Handler, method, user string) string {
	r, w := httptest.NewRequest(method, "/createOrder", strings.NewReader(`{"Item":"phone"}`)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("X-User", user)
	r.Header.Set("Idempotency-Key", "k")
	router.ServeHTTP(w, r)
	return strings.TrimSpace(fmt.Sprint(w.Code, " ", w.Body, " ", w.Result().Header.Get("Idempotent-Replayed")))
}

func TestFailuresRunAgainAndAnswersAreReplayed(t *testing.T) {
	const again = "201 second run"
	for name, c := range map[string]struct {
		handler      echo.HandlerFunc
		first, retry string
	}{
		"error":       {func(echo.Context) error { return errOrder }, "500 failed: no luck", again},
		"panic":       {func(echo.Context) error { panic("boom") }, "500 failed: boom", again},
		"5xx":         {func(c echo.Context) error { return c.String(503, "later") }, "503 later", again},
		"JSON":        {func(c echo.Context) error { return c.JSON(201, 7) }, "201 7", "201 7\n true"},
		"no content":  {func(c echo.Context) error { return c.NoContent(204) }, "204", "204  true"},
		"silence":     {func(echo.Context) error { return nil }, "200", "200  true"},
		"body, error": {func(c echo.Context) error { return errors.Join(c.String(201, "done"), errOrder) }, "201 done", "201 done true"},
	} {
		t.Run(name, func(t *testing.T) {
			handler := c.handler
			router := newRouter(t, func(c echo.Context) error { return handler(c) })
			first := send(router, "POST", "ann")
			handler = func(c echo.Context) error { return c.String(201, "second run") }
			if retry := send(router, "POST", "ann"); first != c.first || retry != c.retry {
				t.Errorf("got %q and then %q, want %q and %q", first, retry, c.first, c.retry)
			}
		})
	}
}

func TestHandlerKeepsItsContextAndUsersShareNothing(t *testing.T) {
	runs := 0
	var router *echo.Echo
	router = newRouter(t, func(c echo.Context) error {
		var order struct{ Item string }
		if err := c.Bind(&order); err != nil {
			return err
		}
		if runs++; runs == 1 {
			if got := send(router, "POST", "ann"); !strings.HasPrefix(got, "409") {
				t.Errorf("a duplicate got %q", got)
			}
		}
		return c.String(201, fmt.Sprintf("%d %s %s %d", runs, c.Get("user"), order.Item, len(idempotent.Key(c.Request().Context()))))
	})
	for _, step := range [][3]string{
		{"POST", "ann", "201 1 ann phone 64"}, {"POST", "bob", "201 2 bob phone 64"}, {"POST", "ann", "201 1 ann phone 64 true"},
		{"GET", "ann", "201 3 ann phone 0"},
	} {
		if got := send(router, step[0], step[1]); got != step[2] {
			t.Errorf("got %q, want %q", got, step[2])
		}
	}
}

func TestErrorAfterTheTimeoutCountsAsInterrupted(t *testing.T) {
	locker, err := baton.New(memstore.New())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = locker.Close() }()
	guard, err := idempotent.New(locker, idempotent.Anonymous, idempotent.Timeout(time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	router := echo.New()
	router.POST("/createOrder", func(c echo.Context) error {
		<-c.Request().Context().Done()
		return errOrder
	}, echobaton.Middleware(guard))
	if first, retry := send(router, "POST", "ann"), send(router, "POST", "ann"); !strings.HasPrefix(first, "500") || !strings.HasPrefix(retry, "410") {
		t.Errorf("got %q and then %q", first, retry)
	}
}
