package io.github.baton.baton;

import java.time.Duration;

/** How a lock is taken. It is immutable: each method returns a changed copy. */
public final class LockOptions {
    /** An exclusive lock with the server's lease, waited for without a limit. */
    public static final LockOptions DEFAULTS = new LockOptions(Fields.NONE, false);

    final Fields fields;
    final boolean detached;

    private LockOptions(Fields fields, boolean detached) {
        this.fields = fields;
        this.detached = detached;
    }

    /** Gives up with {@code BUSY} after this long. Zero is a try. */
    public LockOptions waitAtMost(Duration wait) {
        return with("wait", Line.millis(wait));
    }

    /** Sets the lease: how long a dead client blocks others, and how long an outage a holder rides out. */
    public LockOptions ttl(Duration ttl) {
        return with("ttl", Line.millis(ttl));
    }

    /** Sets the time that the work needs to stop after a loss, up to a quarter of the lease. */
    public LockOptions grace(Duration grace) {
        return with("grace", Line.millis(grace));
    }

    /** Leaves the name taken for this long after the grant, even if the holder closes or dies. */
    public LockOptions minHold(Duration time) {
        return with("min-hold", Line.millis(time));
    }

    /** Makes the hold lost this long after the grant. */
    public LockOptions maxHold(Duration time) {
        return with("max-hold", Line.millis(time));
    }

    /** Takes a read lock, which holds beside other shared ones. */
    public LockOptions shared() {
        return with("shared", 1);
    }

    /** Takes one of this many places of a semaphore. */
    public LockOptions limit(int places) {
        return with("limit", places);
    }

    /** Labels the claim for people. */
    public LockOptions owner(String label) {
        return new LockOptions(fields.with("owner", label), detached);
    }

    /** Ties the hold to no thread, for work that moves between threads. Nothing re-enters it, and its loss interrupts nobody. */
    public LockOptions detached() {
        return new LockOptions(fields, true);
    }

    /** Returns the empty string for an exclusive lock. */
    String mode() {
        return fields.encoded("shared") + fields.encoded("limit");
    }

    private LockOptions with(String key, long value) {
        return new LockOptions(fields.with(key, Long.toString(value)), detached);
    }
}
