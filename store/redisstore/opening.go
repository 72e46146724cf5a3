package redisstore

import "github.com/baton/baton/driver"

// OpeningGrace implements [driver.GraceReporter].
func (s *Store) OpeningGrace() *driver.Grace { return s.guard.OpeningGrace() }
