package io.github.baton.baton;

import java.util.List;
import java.util.concurrent.CompletableFuture;

/** The right to work, for as long as it lasts: a {@link Hold} or a {@link Run}. Any thread may call its methods. */
public abstract class Lease {
    final Request request;
    final List<Long> tokens;

    Lease(Request request, List<Long> tokens) {
        this.request = request;
        this.tokens = tokens;
    }

    /** Returns the fencing token, which is greater than every earlier token of the name. */
    public final long token() {
        return tokens.get(0);
    }

    /** Looks at the clocks, and reports whether the hold was lost. */
    public final boolean isLost() {
        return request.isLost();
    }

    /** Throws a {@link BatonException} with the code {@code LOST} if the hold was lost. */
    public final void check() {
        request.check();
    }

    /** Returns a future that completes, with the cause, when the hold is lost. A hold that ends well never completes it. */
    public final CompletableFuture<BatonException> lost() {
        return request.lost();
    }
}
