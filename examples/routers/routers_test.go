// Package routers_test puts package idempotent on chi, echo and gin. It is a
// module of its own, so that they stay out of baton's go.mod.
package routers_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"

	"github.com/baton/baton"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/store/memstore"
)

// A placeOrder does the work, and returns the status to answer with.
type placeOrder func() int

func onChi(guard *idempotent.Guard, place placeOrder) http.Handler {
	createOrder := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "order", place()) }
	router := chi.NewRouter()
	router.With(guard.Wrap).Post("/createOrder", createOrder)
	return router
}

func onEcho(guard *idempotent.Guard, place placeOrder) http.Handler {
	createOrder := func(c echo.Context) error { return echo.NewHTTPError(place(), "order") }
	router := echo.New()
	orders := echo.New()
	orders.POST("/createOrder", createOrder)
	router.POST("/createOrder", echo.WrapHandler(guard.Wrap(orders)))
	return router
}

func onGin(guard *idempotent.Guard, place placeOrder) http.Handler {
	createOrder := func(c *gin.Context) { c.String(place(), "order") }
	router := gin.New()
	orders := gin.New()
	orders.POST("/createOrder", createOrder)
	router.POST("/createOrder", gin.WrapH(guard.Wrap(orders)))
	return router
}

func TestAFailureRunsAgainAndAnOrderIsReplayed(t *testing.T) {
	gin.SetMode(gin.TestMode)
	for name, route := range map[string]func(*idempotent.Guard, placeOrder) http.Handler{"chi": onChi, "echo": onEcho, "gin": onGin} {
		t.Run(name, func(t *testing.T) {
			locker, err := baton.New(memstore.New())
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = locker.Close() }()
			guard, err := idempotent.New(locker, idempotent.Anonymous)
			if err != nil {
				t.Fatal(err)
			}
			statuses, runs := []int{http.StatusInternalServerError, http.StatusCreated, http.StatusCreated}, 0
			router := route(guard, func() int {
				runs++
				return statuses[runs-1]
			})
			for _, want := range statuses {
				answer := httptest.NewRecorder()
				router.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/createOrder", strings.NewReader("{}")))
				if answer.Code != want || !strings.Contains(answer.Body.String(), "order") {
					t.Errorf("got %d %q, want %d", answer.Code, answer.Body, want)
				}
			}
			if runs != 2 {
				t.Errorf("the handler ran %d times, want 2", runs)
			}
		})
	}
}
