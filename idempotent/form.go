package idempotent

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
)

// formParts returns all that is in a multipart form but its boundary, which a
// browser chooses anew each time. It returns nil for a body that must be compared
// as bytes. Its errors complete a sentence that begins with "The form".
//
// The body is only cut at its delimiters, and no part is decoded, so nothing that
// some parser would see is left out.
func formParts(header http.Header, body []byte) ([][]byte, error) {
	kind, params, err := mime.ParseMediaType(header.Get("Content-Type"))
	if err != nil || kind != "multipart/form-data" || len(body) == 0 || header.Get("Content-Encoding") != "" {
		return nil, nil
	}
	boundary := params["boundary"]
	if boundary == "" {
		return nil, errors.New("has no boundary in its Content-Type")
	}
	if !wellFormed(body, boundary) {
		return nil, errors.New("is malformed: it must be parts between boundary lines, and end with the closing one")
	}
	delete(params, "boundary")
	dashes := []byte("--" + boundary)
	parts := bytes.Split(body, dashes)

	// Parsers disagree on a boundary that is not alone on a line ended by CRLF.
	crlf, last := []byte("\r\n"), len(parts)-1
	for i, part := range parts {
		begins := i == 0 || i < last && bytes.HasPrefix(part, crlf) ||
			i == last && (string(part) == "--" || bytes.HasPrefix(part, []byte("--\r\n")))
		ends := i == last || i == 0 && len(part) == 0 || bytes.HasSuffix(part, crlf)
		if !begins || !ends {
			return nil, nil
		}
	}
	return slices.Insert(parts, 0, []byte(mime.FormatMediaType(kind, params))), nil
}

func wellFormed(body []byte, boundary string) bool {
	if !bytes.Contains(body, []byte("--"+boundary+"--")) {
		return false
	}
	for form := multipart.NewReader(bytes.NewReader(body), boundary); ; {
		if _, err := form.NextRawPart(); err != nil {
			return err == io.EOF //nolint:errorlint // a form that breaks off gives a wrapped io.EOF
		}
	}
}
