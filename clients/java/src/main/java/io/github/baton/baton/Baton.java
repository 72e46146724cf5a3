package io.github.baton.baton;

import io.github.baton.baton.BatonException.Code;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

/**
 * Distributed locks, and work that runs once, through {@code baton serve}. One client serves all threads of a program.
 * It reaches the server at its first call, and again at the next call after the server has ended.
 * Calls fail with {@link BatonException}, and an interrupt cancels a wait.
 */
public final class Baton implements AutoCloseable {
    /** The work of {@link #once}. It returns the result to store, where null stands for an empty one. */
    @FunctionalInterface
    public interface Work<E extends Exception> {
        /** Does the work. */
        byte[] run(Run run) throws E, InterruptedException;
    }

    /** The result of {@link #once}, and whether it is that of an earlier run. */
    public record Result(byte[] value, boolean replayed) { }

    private record Key(Thread thread, String name) { }

    private final Transport.Opener opener;
    private final String server;
    private final Map<Key, Grant> grants = new ConcurrentHashMap<>();
    private Connection connection;
    private boolean closed;

    private Baton(Transport.Opener opener, String server) {
        this.opener = opener;
        this.server = server;
    }

    /** Returns a client that starts {@code baton serve} from the PATH, on the store in BATON_STORE. */
    public static Baton open() {
        return new Baton(() -> Transport.start(null), "baton serve");
    }

    /** Returns a client that starts {@code baton serve} from the PATH, on the store with this address. */
    public static Baton open(String store) {
        if (store.indexOf('\0') >= 0) { // the JDK's own refusal would show the password
            throw new BatonException(Code.INVALID, "baton: the store's address has a NUL character");
        }
        return new Baton(() -> Transport.start(store), "baton serve");
    }

    /** Returns a client of {@code baton serve --socket}. */
    public static Baton connect(Path socket) {
        return new Baton(() -> Transport.connect(socket), "the server at " + socket);
    }

    /** Waits for an exclusive lock. */
    public Hold lock(String name) throws InterruptedException {
        return lock(name, LockOptions.DEFAULTS);
    }

    /** Waits for a lock. A thread that holds the name already re-enters at once, with the same token and lease. */
    public Hold lock(String name, LockOptions options) throws InterruptedException {
        return lockAll(List.of(name), options);
    }

    /** Waits for up to 100 names, all or none. A thread re-enters only if one earlier call gave it all of them. */
    public Hold lockAll(List<String> names, LockOptions options) throws InterruptedException {
        StringBuilder fields = new StringBuilder(options.fields.encoded());
        for (String name : names) {
            Grant held = options.detached ? null : grants.get(new Key(Thread.currentThread(), name));
            Hold again = held == null ? null : held.reenter(names, options);
            if (again != null) {
                return again;
            }
            fields.append(Line.field("name", name));
        }
        Request request = ask("lock", fields.toString(), "lock " + names);
        Line granted = request.await(options.fields.waitMillis(), options.detached ? null : Alarm.ofThisThread());
        return new Grant(request, granted, List.copyOf(names), options).enter();
    }

    /** Is {@link #once(String, byte[], OnceOptions, Work)} with the default options. */
    public <E extends Exception> Result once(String key, byte[] payload, Work<E> work) throws E, InterruptedException {
        return once(key, payload, OnceOptions.DEFAULTS, work);
    }

    /**
     * Runs the work on this thread and stores its result, or returns the result that is stored under the key. The payload
     * says what the work is, and another one gives {@code MISMATCH}.
     *
     * <p>If the work throws, the next delivery runs. But if a hold was lost by then, or the thread was interrupted, or the
     * exception has the code {@code INTERRUPTED}, or the process dies, the next delivery fails with {@code INTERRUPTED}.
     *
     * @throws BatonException with {@code LOST} or {@code NOT_KEPT} and a {@link BatonException#result} if the work is done
     *     all the same
     */
    public <E extends Exception> Result once(String key, byte[] payload, OnceOptions options, Work<E> work)
            throws E, InterruptedException {
        Request request = ask("once", Line.field("key", key) + Line.field("payload", payload) + options.fields.encoded(), "key " + key);
        Line answer = request.await(options.fields.waitMillis(), Alarm.ofThisThread());
        if (answer.is("result")) {
            return new Result(answer.bytes("value"), true);
        }
        byte[] value;
        try {
            value = work.run(new Run(request, answer));
        } catch (Throwable thrown) {
            boolean unsure = request.isLost() || Alarm.ofThisThread().isRaised() || Thread.currentThread().isInterrupted()
                    || mayHaveActed(thrown, new HashSet<>());
            BatonException failure = request.finish(unsure ? "unsure" : "failed", "", Request.PATIENCE);
            if (failure != null) {
                thrown.addSuppressed(failure);
            }
            throw thrown;
        }
        value = value == null ? new byte[0] : value;
        BatonException failure = request.finish("done", Line.field("value", value), Request.PATIENCE_FOR_DONE);
        if (failure != null) {
            throw new BatonException(failure.code() == Code.LOST ? Code.LOST : Code.NOT_KEPT, failure.getMessage(), "", value);
        }
        return new Result(value, false);
    }

    /** Work that was stopped from outside, as by an interrupt or the loss of a lock, may have taken effect. */
    private static boolean mayHaveActed(Throwable thrown, Set<Throwable> seen) {
        return thrown != null && seen.add(thrown) && (thrown instanceof InterruptedException || thrown instanceof Error
                || thrown instanceof BatonException e && (e.code() == Code.INTERRUPTED || e.code() == Code.LOST)
                || mayHaveActed(thrown.getCause(), seen) || Stream.of(thrown.getSuppressed()).anyMatch(e -> mayHaveActed(e, seen)));
    }

    /** Removes the key's result or its interruption, so that the next delivery runs. Of the options, only the scope counts. */
    public void forget(String key, OnceOptions options) throws InterruptedException {
        ask("forget", Line.field("key", key) + options.fields.encoded("scope"), "key " + key).await(0, null);
    }

    /** Refuses new calls and cancels the waits. Open holds stay good, and the server is let go when the last one is closed. */
    @Override
    public void close() {
        Connection last;
        synchronized (this) {
            closed = true;
            last = connection;
        }
        if (last != null) {
            last.drain();
        }
    }

    private synchronized Request ask(String verb, String fields, String subject) throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException();
        }
        if (closed) {
            throw new BatonException(Code.CLOSED, "baton: " + subject + ": the client was closed");
        }
        Request request = connection == null ? null : connection.ask(verb, fields, subject);
        if (request == null) {
            connection = new Connection(opener, server);
            request = connection.ask(verb, fields, subject);
        }
        return request;
    }

    /** What one thread was granted, and how many of its Holds on that are open. */
    private final class Grant {
        private final Thread thread = Thread.currentThread();
        private final AtomicInteger open = new AtomicInteger(1);
        private final Request request;
        private final List<String> names;
        private final List<Long> tokens = new ArrayList<>();
        private final LockOptions options;

        Grant(Request request, Line granted, List<String> names, LockOptions options) {
            this.request = request;
            this.names = names;
            this.options = options;
            for (String token : granted.text("token").split(",")) {
                tokens.add(Long.valueOf(token));
            }
        }

        Hold enter() {
            if (!options.detached) {
                names.forEach(name -> grants.put(new Key(thread, name), this));
            }
            return new Hold(request, List.copyOf(tokens), this::leave);
        }

        /** Returns null if another thread has just closed the last Hold. */
        Hold reenter(List<String> wanted, LockOptions asked) {
            if (!names.containsAll(wanted) || !options.mode().isEmpty() && !options.mode().equals(asked.mode())) {
                throw new BatonException(Code.INVALID, "baton: lock " + wanted + ": this thread holds " + names
                        + ", and would wait for itself to get more names or another mode");
            }
            request.check();
            if (open.getAndUpdate(n -> n == 0 ? 0 : n + 1) == 0) {
                return null;
            }
            return new Hold(request, wanted.stream().map(name -> tokens.get(names.indexOf(name))).toList(), this::leave);
        }

        private void leave() {
            if (open.decrementAndGet() > 0) {
                request.check();
                return;
            }
            names.forEach(name -> grants.remove(new Key(thread, name), this));
            BatonException failure = request.finish("unlock", "", Request.PATIENCE);
            if (failure != null) {
                throw failure;
            }
        }
    }
}
