package io.github.baton.baton;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.Closeable;
import java.io.IOException;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;

/**
 * One server's requests. Three daemon threads serve them all, and end with the server: one reads, one writes whatever
 * has gathered since its last write, and one watches the clocks, so that neither of the others can delay a loss.
 */
final class Connection {
    private static final long LONGEST_NAP = MILLISECONDS.toNanos(250);
    private static final long SHORTEST_NAP = MILLISECONDS.toNanos(2);

    private enum State { OPEN, DRAINING, ENDED }

    private final Map<Long, Request> requests = new ConcurrentHashMap<>();
    private final Thread reader;
    private final Thread watcher = daemon("baton-clock", this::watch);
    private volatile State state = State.OPEN; // changes under this object's monitor
    private volatile boolean greeted;
    private StringBuilder unsent = new StringBuilder();
    private long lastId;

    Connection(Transport.Opener opener, String server) {
        reader = daemon("baton-read", () -> serve(opener, server));
    }

    static Thread daemon(String name, Runnable task) {
        Thread thread = new Thread(null, task, name, 0, false);
        thread.setDaemon(true);
        return thread;
    }

    /** Returns null if the connection has ended. The first request starts it, and so learns why it could not start. */
    synchronized Request ask(String verb, String fields, String subject) {
        if (state != State.OPEN) {
            return null;
        }
        Request request = new Request(this, ++lastId, subject);
        requests.put(lastId, request);
        send(verb, lastId, fields);
        if (lastId == 1) {
            reader.start();
            watcher.start();
        }
        return request;
    }

    synchronized void send(String verb, long id, String fields) {
        if (unsent.isEmpty()) {
            notifyAll();
        }
        unsent.append(verb).append(' ').append(id).append(fields).append('\n');
    }

    void remove(long id) {
        requests.remove(id);
        if (state == State.DRAINING) {
            synchronized (this) {
                notifyAll();
            }
        }
    }

    boolean greeted() {
        return greeted;
    }

    /** Wakes the watcher for a deadline that it could sleep through. */
    void expect(long nanosLeft) {
        if (nanosLeft < 2 * LONGEST_NAP) {
            LockSupport.unpark(watcher);
        }
    }

    /** Cancels the waits, and ends the connection after the last hold: ending it sooner would release work in progress. */
    void drain() {
        takeNoMore();
        requests.values().forEach(Request::stopWaiting);
        try {
            if (requests.isEmpty()) {
                reader.join(2000);
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    private synchronized void takeNoMore() {
        if (state == State.OPEN) {
            state = State.DRAINING;
            notifyAll();
        }
    }

    private void serve(Transport.Opener opener, String server) {
        Line reason = Line.error("unavailable", "baton: " + server + " has ended");
        try {
            Transport transport = opener.open();
            daemon("baton-write", () -> write(transport)).start();
            Closeable input = transport.endInput();
            try (input) {
                reason = read(transport.input()).orElse(reason);
            }
        } catch (IOException | RuntimeException e) {
            reason = Line.error("unavailable", "baton: " + server + ": " + e);
        } finally {
            synchronized (this) {
                state = State.ENDED;
                notifyAll();
            }
            for (Request request : requests.values()) {
                request.disconnect(reason);
            }
        }
    }

    /** Returns the error of a bad greeting. A BufferedReader would pass off the last line of a killed server as whole. */
    private Optional<Line> read(Transport.Input input) throws IOException {
        byte[] chunk = new byte[1 << 16];
        StringBuilder text = new StringBuilder();
        for (int n; (n = input.read(chunk)) >= 0;) {
            for (int i = 0; i < n; i++) {
                if (chunk[i] != '\n') {
                    text.append((char) chunk[i]);
                    continue;
                }
                Line line = Line.parse(text.toString());
                text = new StringBuilder(128);
                if (greeted && line.is("closing")) {
                    takeNoMore();
                } else if (greeted) {
                    Optional.ofNullable(requests.get(line.id())).ifPresent(request -> request.receive(line));
                } else if (line.is("hello") && line.text("version").equals("1")) {
                    greeted = true;
                } else {
                    String later = "baton: the server does not speak version 1 of the protocol";
                    return Optional.of(line.is("error") ? line : Line.error("unsupported", later));
                }
            }
        }
        return Optional.empty();
    }

    private void write(Transport transport) {
        Closeable output = transport.endOutput();
        try (output) {
            for (StringBuilder lines; (lines = takeUnsent()) != null;) {
                transport.output().write(lines.toString().getBytes(ISO_8859_1));
            }
        } catch (IOException | InterruptedException e) {
            // The reader sees the end too, after the server's last words.
        }
    }

    /** Returns null when nothing more will be sent. */
    private synchronized StringBuilder takeUnsent() throws InterruptedException {
        while (unsent.isEmpty()) {
            if (state == State.ENDED || state == State.DRAINING && requests.isEmpty()) {
                return null;
            }
            wait();
        }
        StringBuilder lines = unsent;
        unsent = new StringBuilder();
        return lines;
    }

    private void watch() {
        while (state != State.ENDED) {
            long nanos = System.nanoTime();
            long millis = System.currentTimeMillis();
            long nap = LONGEST_NAP;
            for (Request request : requests.values()) {
                nap = Math.min(nap, request.expire(nanos, millis));
            }
            LockSupport.parkNanos(Math.max(nap, SHORTEST_NAP));
        }
    }
}
