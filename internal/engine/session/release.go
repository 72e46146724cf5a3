package session

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// Release implements driver.Driver. If it fails for a claim of this client, the
// removal is tried again in the background. A revocation always goes through the
// store, from which the holder learns of it.
func (p *Pool[S]) Release(ctx context.Context, r driver.Release) (err error) {
	var wasGone bool
	if c := p.find(r.ID); c != nil && !r.Revoke {
		wasGone, err = c.release(ctx, r)
		p.noteCallerKnows(r.ID)
	} else {
		wasGone, err = p.removeByID(ctx, r)
	}
	if wasGone && r.Strict {
		return driver.ErrGone
	}
	return err
}

// removeByID removes a claim as any client could.
func (p *Pool[S]) removeByID(ctx context.Context, r driver.Release) (wasGone bool, err error) {
	first := true
	err = p.With(ctx, func(s S) error {
		err := s.Remove(ctx, r, "")
		if errors.Is(err, driver.ErrGone) {
			wasGone, err = first, nil
		}
		first = false
		return err
	})
	return wasGone, err
}

// Move has move take a claim's node off its session, and then forgets the claim.
// It does not call move for a claim that is gone. It reports whether the pool
// has set about removing the node, wherever that is now.
func (p *Pool[S]) Move(id string, move func(S) error) (removing bool, err error) {
	c := p.find(id)
	if c == nil {
		return false, nil
	}
	p.mu.Lock()
	c.setLocked(max(c.state, moving))
	p.unlock()
	if !c.endIfLapsed() {
		if err := move(c.on.session); err != nil {
			return false, err
		}
	}
	defer p.noteCallerKnows(id)
	p.mu.Lock()
	defer p.unlock()
	if !c.state.ended() {
		c.letNodeStayLocked()
		c.forgetLocked()
	}
	return c.state != lost, nil
}

// release reports wasGone only if no earlier release can be the cause.
func (c *claim[S]) release(ctx context.Context, r driver.Release) (wasGone bool, err error) {
	p := c.on.pool
	c.endIfLapsed()
	p.mu.Lock()
	first, ended, removed, nodeStays := c.state != released, c.state.ended(), c.removed, c.nodeStays
	c.endLocked(released, r.After)
	p.unlock()
	if nodeStays {
		return p.removeByID(ctx, r)
	}
	if removed {
		return first, nil
	}
	err = c.remove(ctx)
	if err == nil || errors.Is(err, driver.ErrGone) {
		return first && (ended || err != nil), nil
	}
	expired := c.on.endIfExpired(err)
	p.mu.Lock()
	defer p.unlock()
	if expired { // at its time, that may have been after the call began
		return first && (ended || c.on.cutShort), nil
	}
	c.reapLaterLocked()
	return first && ended, err
}

// remove makes one try at removing a claim that has ended.
func (c *claim[S]) remove(ctx context.Context) error {
	p := c.on.pool
	p.mu.Lock()
	r, key := driver.Release{Name: c.Name, ID: c.ID, After: max(0, time.Until(c.keep))}, c.key
	p.unlock()
	err := c.on.session.Remove(ctx, r, key)
	if err != nil && !errors.Is(err, driver.ErrGone) {
		return err
	}
	p.mu.Lock()
	defer p.unlock()
	if c.entry != nil && key != "" && r.After == 0 {
		c.queue.deleteLocked(c.entry)
	}
	if err == nil && r.After > 0 {
		c.letNodeStayLocked()
	}
	if key == "" {
		c.forgetUnseenLocked()
	}
	c.forgetLocked()
	return err
}

// endIfLapsed ends the claim if its time is up, and reports whether it has ended.
func (c *claim[S]) endIfLapsed() bool {
	c.on.pool.mu.Lock()
	defer c.on.pool.unlock()
	if !c.state.ended() && !time.Now().Before(c.deadline) {
		c.endLocked(lapsed, 0)
		c.reapLaterLocked()
	}
	return c.state.ended()
}

// endLocked ends the claim for its caller. One that has lapsed or was released
// at once cannot be kept any more.
func (c *claim[S]) endLocked(how state, after time.Duration) {
	if after <= 0 {
		c.keep = time.Time{}
	} else if !c.state.ended() {
		c.keep = time.Now().Add(after)
	}
	c.timer.Stop()
	c.setLocked(max(c.state, how))
}

func (c *claim[S]) reapLaterLocked() {
	if _, pending := c.on.pendingRemovals[c]; !pending && !c.removed {
		c.on.pendingRemovals[c] = struct{}{}
		c.on.wakeReaper()
	}
}

// letNodeStayLocked is for a claim that is about to be forgotten, though its node is
// in the store. A marked node would go with its session, perhaps while its holder
// is still at work, so it stays a user of the session until it has gone.
func (c *claim[S]) letNodeStayLocked() {
	if c.removed {
		return
	}
	c.nodeStays = true
	s, key := c.on, c.key
	if !s.pool.config.Marks || key == "" {
		return
	}
	s.users++
	s.size += c.size
	s.pool.workers.Go(func(context.Context) {
		for {
			err := s.session.Await(s.ctx, key)
			if err == nil {
				s.leave(c.size)
			}
			if err == nil || s.endIfExpired(err) || !storekit.Pause(s.ctx, pollPause) {
				return
			}
		}
	})
}

// loseLocked forgets a claim that the store no longer has, and tells its caller.
func (c *claim[S]) loseLocked() {
	if c.state < moving {
		c.notifyLocked(driver.Notice{State: driver.Gone})
	}
	c.forgetLocked()
}

// forgetUnseenLocked forgets a claim whose Add may still arrive. The session is
// retired, so that such claims do not pile up.
func (c *claim[S]) forgetUnseenLocked() {
	if !c.removed {
		c.on.unconfirmedAdds = append(c.on.unconfirmedAdds, driver.Release{Name: c.Name, ID: c.ID})
		c.on.retireLocked()
	}
	c.forgetLocked()
}

// forgetLocked takes the claim off its session.
func (c *claim[S]) forgetLocked() {
	if c.removed {
		return
	}
	c.removed = true
	c.endLocked(lost, 0)
	if c.callerKnows {
		delete(c.on.pool.claims, c.ID)
	}
	delete(c.on.pendingRemovals, c)
	c.queue.leaveLocked(c)
	c.on.leaveLocked(c.size)
}
