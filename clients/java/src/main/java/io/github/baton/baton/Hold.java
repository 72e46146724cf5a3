package io.github.baton.baton;

import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;

/** A lock that is held until it is closed. Its loss interrupts the thread that took it. */
public final class Hold extends Lease implements AutoCloseable {
    private final Runnable leave;
    private final AtomicBoolean closed = new AtomicBoolean();

    Hold(Request request, List<Long> tokens, Runnable leave) {
        super(request, tokens);
        this.leave = leave;
    }

    /** Returns the token of each name, in the order given to {@link Baton#lockAll}. */
    public List<Long> tokens() {
        return tokens;
    }

    /**
     * Releases the lock, unless the thread has another open Hold on it. After a loss it clears the interrupt that told of
     * the loss. A second call does nothing.
     *
     * @throws BatonException with {@code LOST} if the lock was not held throughout
     */
    @Override
    public void close() {
        if (closed.compareAndSet(false, true)) {
            leave.run();
        }
    }
}
