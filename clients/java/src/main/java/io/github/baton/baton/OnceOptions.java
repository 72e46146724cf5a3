package io.github.baton.baton;

import java.time.Duration;

/** How work runs once. It is immutable: each method returns a changed copy. */
public final class OnceOptions {
    /** Results are kept for 24 hours, a duplicate does not wait, and an interrupted key does not run again. */
    public static final OnceOptions DEFAULTS = new OnceOptions(Fields.NONE).waitAtMost(Duration.ZERO);

    final Fields fields;

    private OnceOptions(Fields fields) {
        this.fields = fields;
    }

    /** Makes a duplicate wait this long for the run that is under way, and then get its result. */
    public OnceOptions waitAtMost(Duration wait) {
        return new OnceOptions(fields.with("wait", Long.toString(Line.millis(wait))));
    }

    /** Sets how long the result is replayed. Make it longer than any redelivery can take. */
    public OnceOptions keep(Duration time) {
        return new OnceOptions(fields.with("keep", Long.toString(Line.millis(time))));
    }

    /** Keeps these keys apart from those of other scopes. */
    public OnceOptions scope(String name) {
        return new OnceOptions(fields.with("scope", name));
    }

    /** Runs an interrupted key again. It is for work that is safe to repeat, or that asks {@link Run#afterInterruption}. */
    public OnceOptions retryInterrupted() {
        return new OnceOptions(fields.with("retry-interrupted", "1"));
    }
}
