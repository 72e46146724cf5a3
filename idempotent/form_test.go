package idempotent_test

import (
	"net/http"
	"strings"
	"testing"
)

// formBody has a field and a file. Its delimiters are written with a @.
const formBody = "--@\r\nContent-Disposition: form-data; name=\"item\"\r\n\r\nphone\r\n" +
	"--@\r\nContent-Disposition: form-data; name=\"photo\"; filename=\"a.png\"\r\nContent-Type: image/png\r\n\r\n\x89PNG\r\n--@--\r\n"

func form(key, boundary, body string) *http.Request {
	r := order(key, strings.ReplaceAll(body, "@", boundary))
	r.Header.Set("Content-Type", "multipart/form-data; boundary="+boundary)
	return r
}

func TestFormsThatDifferOnlyInTheirBoundaryAreTheSame(t *testing.T) {
	for _, key := range []string{"k", ""} {
		s := newShop(t)
		entered, resume := s.stall(func(w http.ResponseWriter, r *http.Request, run int) {
			if r.FormValue("item") == "phone" {
				sell(w, r, run)
			}
		})
		first := sendLater(s, form(key, "AAA", formBody))
		<-entered
		send(s, form(key, "BBB", formBody)).wantProblem(t, 409, "")
		resume()
		(<-first).wantFresh(t, 1)
		for _, boundary := range []string{"AAA", "BBB", "----WebKitFormBoundary7MA4"} {
			send(s, form(key, boundary, formBody)).wantReplay(t, 1)
		}
	}
}

func TestFormWithoutAKeyTakesOneLock(t *testing.T) {
	s := newShop(t)
	entered, resume := s.stall(sell)
	first := sendLater(s, form("", "AAA", formBody))
	<-entered
	if claims, err := s.locker.List(t.Context(), ""); err != nil || len(claims) != 1 {
		t.Errorf("got claims %+v and error %v, want one claim", claims, err)
	}
	resume()
	(<-first).wantFresh(t, 1)
}

func TestFormsThatDifferInAnyContentAreNotTheSame(t *testing.T) {
	for name, c := range map[string][2]string{
		"value":               {formBody, strings.Replace(formBody, "phone", "phone ", 1)},
		"name":                {formBody, strings.Replace(formBody, "item", "Item", 1)},
		"file name":           {formBody, strings.Replace(formBody, "a.png", "dir/a.png", 1)},
		"file type":           {formBody, strings.Replace(formBody, "image/png", "image/gif", 1)},
		"file":                {formBody, strings.Replace(formBody, "PNG", "PNG\r\n", 1)},
		"epilogue":            {formBody, formBody + "more"},
		"boundary in a value": {strings.Replace(formBody, "phone", "x--@", 1), strings.Replace(formBody, "phone", "x--@", 1)},
		"boundary in a line":  {strings.Replace(formBody, "phone", "x\r\n--@y", 1), strings.Replace(formBody, "phone", "x\r\n--@y", 1)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			send(s, form("k", "AAA", c[0])).wantFresh(t, 1)
			if r := send(s, form("k", "BBB", c[1])); r.Code != 422 {
				t.Errorf("got %d %s", r.Code, r.Body)
			}
			send(s, form("", "AAA", c[0])).wantFresh(t, 2)
			send(s, form("", "BBB", c[1])).wantFresh(t, 3)
		})
	}
}

func TestMalformedFormGets400(t *testing.T) {
	s := newShop(t)
	unnamed := form("k", "AAA", formBody)
	unnamed.Header.Set("Content-Type", "multipart/form-data")
	for _, r := range []*http.Request{
		unnamed, form("k", "AAA", "item=phone"), form("", "AAA", formBody[:len(formBody)-9]), form("", "AAA", "--@\r\nno colon\r\n\r\nx\r\n--@--"),
		form("k", "AAA", strings.Replace(formBody, "phone", "x\r\n--@--y", 1)),
	} {
		send(s, r).wantProblem(t, 400, "form")
	}
	s.wantRuns(t, 0)
	send(s, form("k", "AAA", formBody)).wantFresh(t, 1)
	send(s, form("no fields", "AAA", "--@--\r\n")).wantFresh(t, 2)
	send(s, form("no body", "AAA", "")).wantFresh(t, 3)
}
