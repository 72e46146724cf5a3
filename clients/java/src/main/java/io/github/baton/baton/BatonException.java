package io.github.baton.baton;

import java.util.Locale;
import java.util.Optional;

/** A call of {@link Baton} has failed, or a hold was lost. The {@link #code} says which. */
public final class BatonException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** The kinds of failure. */
    public enum Code {
        /** Another claim was still ahead when the wait ended. */
        BUSY,
        /** The hold ended early, so another may have begun. */
        LOST,
        /** The store or {@code baton serve} did not answer. */
        UNAVAILABLE,
        /** The store needs a person, as for a wrong password. */
        REFUSED,
        /** A name, an option or the store's address is bad. */
        INVALID,
        /** The store or this version of {@code baton serve} lacks the feature. */
        UNSUPPORTED,
        /** The client has as many claims as the server allows. */
        TOO_MANY,
        /** The client was closed. */
        CLOSED,
        /** Another run of the key is under way. */
        IN_FLIGHT,
        /** A run of the key may have taken effect, and did not say how it ended. */
        INTERRUPTED,
        /** The key was used with another payload. */
        MISMATCH,
        /** The work is done, now or earlier, but its result may not have been stored. */
        NOT_KEPT,
        /** The run that this call waited for has failed. */
        FAILED;

        static Code of(String word) {
            try {
                return valueOf(word.toUpperCase(Locale.ROOT).replace('-', '_'));
            } catch (IllegalArgumentException fromALaterServer) {
                return UNAVAILABLE;
            }
        }
    }

    private final Code code;
    private final String holder;
    private final byte[] result;

    /** The work of {@link Baton#once} throws one with {@link Code#INTERRUPTED} if it cannot tell whether it took effect. */
    public BatonException(Code code, String message) {
        this(code, message, "", null);
    }

    BatonException(Line error) {
        this(Code.of(error.text("code")), error.text("message"), error.text("holder"), null);
    }

    BatonException(Code code, String message, String holder, byte[] result) {
        super(message);
        this.code = code;
        this.holder = holder;
        this.result = result;
    }

    /** Returns the kind of failure. */
    public Code code() {
        return code;
    }

    /** Returns the owner that was in the way of a {@link Code#BUSY} call, if it is known. */
    public Optional<String> holder() {
        return holder.isEmpty() ? Optional.empty() : Optional.of(holder);
    }

    /** Returns what the work of {@link Baton#once} returned, if the failure came after that. The work is then done. */
    public Optional<byte[]> result() {
        return Optional.ofNullable(result);
    }
}
