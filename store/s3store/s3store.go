// Package s3store keeps baton's locks in an S3 bucket, by conditional writes.
//
// Importing it registers URLs of the form
//
//	s3://bucket/prefix?region=eu-west-1&endpoint=https://host:9000
//
// which use the AWS SDK's usual credentials. A name's queue is one object, which
// is never deleted. Waiters poll. A server that ignores the conditions of a
// write is refused.
package s3store

import (
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/baton/baton/driver/cas"
)

// A Store is a client of the locks under one prefix. Pass it to baton.New.
type Store struct {
	*shared
	objects          *objects
	closeConnections func() // nil for a borrowed client
}

type shared = cas.Store

// New returns a store whose objects lie in the folder prefix of a bucket, or at
// its top if that is empty. It makes no request.
func New(client *s3.Client, bucket, prefix string) *Store {
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	o := &objects{client: client, bucket: bucket, prefix: prefix}
	return &Store{shared: cas.New(o, cas.Config{CheckClock: true}), objects: o}
}

// Close implements [driver.Driver].
func (s *Store) Close() error {
	err := s.shared.Close()
	if s.closeConnections != nil {
		s.closeConnections()
	}
	return err
}
