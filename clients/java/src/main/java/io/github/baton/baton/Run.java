package io.github.baton.baton;

import java.util.List;

/** The hold on a key while the work of {@link Baton#once} runs. Its loss interrupts the thread. */
public final class Run extends Lease {
    private final boolean afterInterruption;

    Run(Request request, Line run) {
        super(request, List.of(run.number("token")));
        afterInterruption = run.text("interrupted").equals("1");
    }

    /** Reports whether an earlier run may have taken effect, which needs {@link OnceOptions#retryInterrupted}. */
    public boolean afterInterruption() {
        return afterInterruption;
    }
}
