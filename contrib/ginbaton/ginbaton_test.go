package ginbaton_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/baton/baton"
	"github.com/baton/baton/contrib/ginbaton"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/store/memstore"
)

var errOrder = errors.New("no luck")

func authenticate(c *gin.Context) { c.Set("user", c.GetHeader("X-User")) }

func renderErrors(c *gin.Context) {
	c.Next()
	if err := c.Request.Context().Err(); err != nil {
		panic(err)
	}
	if len(c.Errors) > 0 && c.Writer.Size() <= 0 && c.Writer.Status() != http.StatusNoContent {
		c.String(http.StatusInternalServerError, "failed: %v", c.Errors.Last())
	}
}

func newRouter(t *testing.T, createOrder gin.HandlerFunc) *gin.Engine {
	gin.SetMode(gin.TestMode)
	locker, err := baton.New(memstore.New())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	router := gin.New()
	router.Use(gin.RecoveryWithWriter(nil), renderErrors)

	guard, err := idempotent.New(locker, ginbaton.Caller(func(c *gin.Context) string { return c.GetString("user") }))
	if err != nil {
		log.Fatal(err)
	}
	router.POST("/createOrder", authenticate, ginbaton.Middleware(guard), createOrder)
	router.GET("/createOrder", authenticate, ginbaton.Middleware(guard), createOrder)
	return router
}

func send(router http.Handler, method, user string) string {
	r, w := httptest.NewRequest(method, "/createOrder", strings.NewReader(`{"Item":"phone"}`)), httptest.NewRecorder()
	r.Header.Set("X-User", user)
	r.Header.Set("Idempotency-Key", "k")
	router.ServeHTTP(w, r)
	return strings.TrimSpace(fmt.Sprint(w.Code, " ", w.Body, w.Result().Header.Get("Location"), " ", w.Result().Header.Get("Idempotent-Replayed")))
}

func TestFailuresRunAgainAndAnswersAreReplayed(t *testing.T) {
	const again = "201 second run"
	for name, c := range map[string]struct {
		handler      gin.HandlerFunc
		first, retry string
	}{
		"Error":          {func(c *gin.Context) { _ = c.Error(errOrder) }, "500 failed: no luck", again},
		"Error, header":  {func(c *gin.Context) { c.Header("Location", "!"); _ = c.Error(errOrder) }, "500 failed: no luck!", again},
		"Status, Error":  {func(c *gin.Context) { c.Status(400); _ = c.Error(errOrder) }, "500 failed: no luck", again},
		"AbortWithError": {func(c *gin.Context) { _ = c.AbortWithError(400, errOrder) }, "400 failed: no luck", again},
		"panic":          {func(c *gin.Context) { panic("boom") }, "500", again},
		"5xx":            {func(c *gin.Context) { c.String(503, "later") }, "503 later", again},
		"Discard":        {func(c *gin.Context) { idempotent.Discard(c); c.String(200, "draft") }, "200 draft", again},
		"JSON":           {func(c *gin.Context) { c.Status(202); c.JSON(201, 7) }, "201 7", "201 7 true"},
		"only a status":  {func(c *gin.Context) { c.Status(204) }, "204", "204  true"},
		"silence":        {func(*gin.Context) {}, "200", "200  true"},
		"redirect":       {func(c *gin.Context) { c.Redirect(303, "/orders/7") }, "303 /orders/7", "303 /orders/7 true"},
		"flush":          {func(c *gin.Context) { c.String(200, "a"); c.Writer.Flush(); c.String(200, "b") }, "200 ab", "200 ab true"},
		"body, Error":    {func(c *gin.Context) { c.String(201, "done"); _ = c.Error(errOrder) }, "201 done", "201 done true"},
		"204, Error":     {func(c *gin.Context) { c.Status(204); _ = c.Error(errOrder) }, "204", "204  true"},
	} {
		t.Run(name, func(t *testing.T) {
			handler := c.handler
			router := newRouter(t, func(c *gin.Context) { handler(c) })
			first := send(router, "POST", "ann")
			handler = func(c *gin.Context) { c.String(201, "second run") }
			if retry := send(router, "POST", "ann"); first != c.first || retry != c.retry {
				t.Errorf("got %q and then %q, want %q and %q", first, retry, c.first, c.retry)
			}
		})
	}
}

func TestHandlerKeepsItsContextAndUsersShareNothing(t *testing.T) {
	runs := 0
	var router *gin.Engine
	router = newRouter(t, func(c *gin.Context) {
		var order struct{ Item string }
		_ = c.ShouldBindJSON(&order)
		if runs++; runs == 1 {
			if got := send(router, "POST", "ann"); !strings.HasPrefix(got, "409") {
				t.Errorf("a duplicate got %q", got)
			}
		}
		c.String(201, "%d %s %s %d", runs, c.GetString("user"), order.Item, len(idempotent.Key(c)))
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

func guarded(t *testing.T, handler gin.HandlerFunc, opts ...idempotent.Option) *gin.Engine {
	gin.SetMode(gin.TestMode)
	router := gin.New()
	router.POST("/createOrder", newMiddleware(t, opts...), handler)
	return router
}

func TestErrorAfterTheTimeoutCountsAsInterrupted(t *testing.T) {
	for want, opt := range map[string]idempotent.Option{"410": nil, "201 true": idempotent.RetryInterrupted()} {
		synctest.Test(t, func(t *testing.T) {
			router := guarded(t, func(c *gin.Context) {
				if idempotent.Interrupted(c) {
					c.String(201, "true")
					return
				}
				<-c.Request.Context().Done()
				_ = c.AbortWithError(400, errOrder)
			}, idempotent.Timeout(time.Minute), opt)
			if first, retry := send(router, "POST", "ann"), send(router, "POST", "ann"); first != "400" || !strings.HasPrefix(retry, want) {
				t.Errorf("got %q and then %q, want %s", first, retry, want)
			}
		})
	}
}

type goneClient struct{ *httptest.ResponseRecorder }

func (goneClient) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	gone <- true
	return gone
}

func TestStreamOutlivesItsClientButNotTheTimeout(t *testing.T) {
	for timeout, want := range map[time.Duration]string{time.Hour: "200 0123456789 true", 2500 * time.Millisecond: "may be incomplete"} {
		synctest.Test(t, func(t *testing.T) {
			chunks := 0
			router := guarded(t, func(c *gin.Context) {
				c.Stream(func(w io.Writer) bool {
					_, _ = fmt.Fprint(w, chunks)
					time.Sleep(time.Second)
					chunks++
					return chunks < 10
				})
			}, idempotent.Timeout(timeout))
			r := httptest.NewRequest("POST", "/createOrder", strings.NewReader(`{"Item":"phone"}`))
			r.Header.Set("Idempotency-Key", "k")
			router.ServeHTTP(goneClient{httptest.NewRecorder()}, r)
			if got := send(router, "POST", "ann"); !strings.Contains(got, want) {
				t.Errorf("after %d chunks, the retry got %q, want %q", chunks, got, want)
			}
		})
	}
}

func TestWaitForALockWithGinsContextEndsAtTheRequestsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locker, result := newLocker(t), make(chan error)
		held, err := locker.Lock(t.Context(), "stock")
		if err != nil {
			t.Fatal(err)
		}
		router := guarded(t, func(c *gin.Context) { result <- locker.Do(c, "stock", func(context.Context) error { return nil }) })
		send(http.TimeoutHandler(router, time.Second, ""), "POST", "ann")
		time.Sleep(time.Minute)
		_ = held.Unlock(t.Context())
		if err := <-result; !errors.Is(err, baton.ErrBusy) {
			t.Errorf("got %v", err)
		}
	})
}
