package ginbaton_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"

	"github.com/baton/baton"
	"github.com/baton/baton/contrib/ginbaton"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/store/memstore"
)

// A redirected writer is not a pointer, and its func makes == panic.
type redirected struct {
	gin.ResponseWriter
	write func([]byte) (int, error)
}

func (w redirected) Write(p []byte) (int, error)       { return w.write(p) }
func (w redirected) WriteString(s string) (int, error) { return w.write([]byte(s)) }

// tagBody holds the body back, to set a header from it.
func tagBody(c *gin.Context) {
	client, body := c.Writer, new(strings.Builder)
	c.Writer = redirected{client, body.Write}
	c.Next()
	if c.Writer = client; body.Len() > 0 {
		c.Header("ETag", fmt.Sprint(body.Len()))
		_, _ = client.WriteString(body.String())
	}
}

func TestWrappedWriterAnswersAsWithoutTheGuard(t *testing.T) {
	gin.SetMode(gin.TestMode)
	long := strings.Repeat("order ", 1000)
	wrappers := map[string]gin.HandlerFunc{
		"gzip":                gzip.Gzip(gzip.BestSpeed),
		"gzip of long bodies": gzip.Gzip(gzip.BestSpeed, gzip.WithMinLength(1000)),
		"held back":           tagBody,
	}
	handlers := map[string]struct {
		handle gin.HandlerFunc
		stored bool
	}{
		"short":           {func(c *gin.Context) { c.JSON(201, 7) }, true},
		"long":            {func(c *gin.Context) { c.String(201, long) }, true},
		"with its length": {func(c *gin.Context) { c.Data(201, "text/plain", []byte(long)) }, true},
		"refusal":         {func(c *gin.Context) { c.String(404, long) }, true},
		"only a status":   {func(c *gin.Context) { c.Status(204) }, true},
		"redirect":        {func(c *gin.Context) { c.Redirect(303, "/orders/7") }, true},
		"5xx":             {func(c *gin.Context) { c.String(503, "later") }, false},
		"Error":           {func(c *gin.Context) { _ = c.Error(errOrder) }, false},
		"AbortWithError":  {func(c *gin.Context) { _ = c.AbortWithError(400, errOrder) }, false},
	}
	for wrapper, wrap := range wrappers {
		for name, h := range handlers {
			t.Run(wrapper+"/"+name, func(t *testing.T) {
				var runs atomic.Int32
				guarded := newMiddleware(t)
				router := gin.New()
				router.Use(wrap, renderErrors)
				router.POST("/plain", h.handle)
				router.POST("/guarded", guarded, func(*gin.Context) { runs.Add(1) }, h.handle)
				router.PUT("/guarded", guarded, h.handle)
				server := httptest.NewServer(router)
				defer server.Close()

				for _, step := range []struct {
					method   string
					compress bool
				}{{"POST", true}, {"POST", true}, {"POST", false}, {"PUT", true}} {
					want := fetch(t, "POST", server.URL+"/plain", step.compress)
					if got := fetch(t, step.method, server.URL+"/guarded", step.compress); got != want {
						t.Errorf("%v got %.80q, want %.80q", step, got, want)
					}
				}
				if (runs.Load() == 1) != h.stored {
					t.Errorf("the handler ran %d times", runs.Load())
				}
			})
		}
	}
}

func newLocker(t *testing.T) *baton.Locker {
	locker, err := baton.New(memstore.New())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func newMiddleware(t *testing.T, opts ...idempotent.Option) gin.HandlerFunc {
	guard, err := idempotent.New(newLocker(t), idempotent.Anonymous, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return ginbaton.Middleware(guard)
}

// fetch returns an answer as its client sees it, after decompression.
func fetch(t *testing.T, method, url string, compress bool) string {
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Idempotency-Key", "k")
	response, err := (&http.Transport{DisableKeepAlives: true, DisableCompression: !compress}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s %s %v %s", response.StatusCode, response.Header.Get("Location"), response.Header.Get("ETag"), err, body)
}
