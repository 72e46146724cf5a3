// Package shopper plays the customers of the example shop, for its demo and its
// tests.
package shopper

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// AtOnce is how many requests of a crowd are in flight together.
const AtOnce = 150

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: AtOnce}}

// A Purchase is one request for an order. Without a Key it is a plain click.
type Purchase struct {
	User, Key, Item string
	Quantity        int
}

// An Answer is what the shop said to a Purchase.
type Answer struct {
	Status  int
	OrderID string `json:"id"`
	Field   string
	Detail  string
}

// Send asks one instance, once.
func (p Purchase) Send(ctx context.Context, shop string) (Answer, error) {
	return p.SendBody(ctx, shop, fmt.Sprintf(`{"item": %q, "quantity": %d}`, p.Item, p.Quantity))
}

// SendBody is Send with any text in place of the order.
func (p Purchase) SendBody(ctx context.Context, shop, body string) (Answer, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, shop+"/createOrder", strings.NewReader(body))
	if err != nil {
		return Answer{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("X-User", p.User)
	if p.Key != "" {
		req.Header.Set("Idempotency-Key", p.Key)
	}
	var a Answer
	status, err := do(req, &a)
	a.Status = status
	return a, err
}

// Insist asks the instances in turn, from the one at index first, until one of
// them gives a final answer.
func (p Purchase) Insist(ctx context.Context, shops []string, first int) (Answer, error) {
	for i := first; ; i++ {
		a, err := p.Send(ctx, shops[i%len(shops)])
		if err == nil && a.Status != http.StatusConflict && a.Status < 500 {
			return a, nil
		}
		if err == nil {
			err = fmt.Errorf("%d %s", a.Status, a.Detail)
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return a, fmt.Errorf("%s got no final answer: %w", p.User, err)
		}
	}
}

// Crowd spreads the purchases over the instances, and returns the final answer
// to each.
func Crowd(ctx context.Context, shops []string, purchases []Purchase) ([]Answer, error) {
	answers := make([]Answer, len(purchases))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(AtOnce)
	for i, p := range purchases {
		group.Go(func() (err error) {
			answers[i], err = p.Insist(ctx, shops, i)
			return err
		})
	}
	return answers, group.Wait()
}

// Buyers returns n different people who each want the same.
func Buyers(n int, item string, quantity int) []Purchase {
	purchases := make([]Purchase, n)
	for i := range purchases {
		purchases[i] = Purchase{User: fmt.Sprint("buyer-", i), Key: item, Item: item, Quantity: quantity}
	}
	return purchases
}

// Books are the shop's own records of one item.
type Books struct {
	Units  int // left in stock
	Orders []struct {
		ID, User string
		Quantity int
	}
}

// ReadBooks asks one instance for an item's stock and orders.
func ReadBooks(ctx context.Context, shop, item string) (b Books, err error) {
	if err := get(ctx, shop+"/stock/"+item, &b); err != nil {
		return b, err
	}
	err = get(ctx, shop+"/orders/"+item, &b.Orders)
	return b, err
}

func get[T any](ctx context.Context, url string, into *T) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	status, err := do(req, into)
	if status != http.StatusOK && status != 0 {
		return fmt.Errorf("GET %s: status %d", url, status)
	}
	return err
}

func do[T any](req *http.Request, into *T) (status int, err error) {
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, json.Unmarshal(body, into)
}

// HangUp closes idle connections. A shop that shuts down would wait some seconds
// for those that were opened and never used.
func HangUp() { client.CloseIdleConnections() }
