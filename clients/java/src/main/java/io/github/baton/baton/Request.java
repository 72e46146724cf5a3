package io.github.baton.baton;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.github.baton.baton.BatonException.Code;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;

/** One ID of a connection, from its first line to its final one, and the timer of the hold in between. */
final class Request {
    // How long an answer may take before the server counts as hung, in milliseconds.
    static final long PATIENCE = 10_000;
    static final long PATIENCE_FOR_DONE = 30_000;
    private static final long PATIENCE_FOR_GREETING = 20_000;
    private static final long PATIENCE_AFTER_SILENCE = 1_000;
    static final long NO_LIMIT = Long.MAX_VALUE / 2;

    // Users' callbacks run here, where one that blocks cannot hide another loss.
    private static final Executor CALLBACKS = Executors.newCachedThreadPool(task -> Connection.daemon("baton-lost", task));

    private enum State { WAITING, HELD, OVER }

    private final Connection connection;
    private final long id;
    private final String subject;
    // The grant and the final line. A ForkJoin thread that waited for a future would run other tasks meanwhile, and
    // they would re-enter its holds.
    private final BlockingQueue<Line> answers = new ArrayBlockingQueue<>(2);

    // This object's monitor guards the rest.
    private State state = State.WAITING;
    private long deadlineNanos;
    private long untilMillis;
    private String loss;
    private boolean silent; // the timer ended the hold, so the server may be hung
    private Alarm alarm;
    private CompletableFuture<BatonException> lost;

    Request(Connection connection, long id, String subject) {
        this.connection = connection;
        this.id = id;
        this.subject = subject;
    }

    /** Returns the first answer unless that is an error. A loss raises the alarm, if there is one, from then on. */
    Line await(long waitMillis, Alarm onLoss) throws InterruptedException {
        Line answer = null;
        try {
            answer = answers.poll(waitMillis + PATIENCE + (connection.greeted() ? 0 : PATIENCE_FOR_GREETING), MILLISECONDS);
        } finally {
            if (answer == null) {
                cancel();
            }
        }
        if (answer == null) {
            throw unanswered();
        } else if (answer.is("error")) {
            throw new BatonException(answer);
        }
        synchronized (this) {
            if (!isLost()) {
                alarm = onLoss;
                return answer;
            }
        }
        cancel();
        throw lossException();
    }

    /** Ends the wait, unless it has had its answer. */
    synchronized void stopWaiting() {
        if (state == State.WAITING) {
            cancel();
            end(Line.error("closed", describe("the client was closed")));
        }
    }

    private void cancel() {
        connection.send("cancel", id, "");
        connection.remove(id);
    }

    /** Ends the hold with this line, and returns why it failed, or null. An interrupt does not cut it short. */
    BatonException finish(String verb, String fields, long patienceMillis) {
        long patience;
        synchronized (this) {
            if (isLost() && alarm != null) {
                alarm.settle();
            }
            state = State.OVER;
            patience = MILLISECONDS.toNanos(silent ? PATIENCE_AFTER_SILENCE : patienceMillis);
        }
        connection.send(verb, id, fields);
        Line answer = awaitAnswer(System.nanoTime() + patience);
        connection.remove(id);
        if (isLost()) {
            return lossException();
        } else if (answer == null) {
            return unanswered();
        }
        return answer.is("error") ? new BatonException(answer) : null;
    }

    private Line awaitAnswer(long giveUpNanos) {
        boolean interrupted = false;
        try {
            while (true) {
                try {
                    return answers.poll(giveUpNanos - System.nanoTime(), NANOSECONDS);
                } catch (InterruptedException e) {
                    interrupted = true;
                }
            }
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    synchronized void receive(Line line) {
        switch (line.verb()) {
            case "granted", "run" -> {
                if (state == State.WAITING) {
                    extend(line);
                    answers.add(line);
                }
            }
            case "renewed" -> {
                if (!isLost() && state == State.HELD) {
                    extend(line);
                }
            }
            case "lost" -> lose(line.text("message"));
            case "ok", "result", "error" -> end(line);
            default -> { }
        }
    }

    synchronized void disconnect(Line reason) {
        end(state == State.WAITING ? reason : Line.error("lost", describe("lost: the connection to baton serve has ended")));
    }

    private void end(Line last) {
        lose(last.text("message")); // unless the client has ended the hold
        state = State.OVER;
        connection.remove(id);
        answers.offer(last);
    }

    private void extend(Line line) {
        long nanos = System.nanoTime();
        untilMillis = line.number("until");
        long left = MILLISECONDS.toNanos(Math.min(line.number("left"), untilMillis - System.currentTimeMillis()));
        deadlineNanos = nanos + left;
        state = State.HELD;
        connection.expect(left);
    }

    /** Ends a hold whose time is up, and returns the nanoseconds until it must be asked again. */
    synchronized long expire(long nanos, long millis) {
        // The monotonic clock stands still while the machine sleeps, and the wall clock can be set back.
        if (state == State.HELD && (nanos - deadlineNanos >= 0 || millis >= untilMillis)) {
            silent = true;
            lose(describe("lost: no renewal was seen in time"));
        }
        return state == State.HELD ? deadlineNanos - nanos : Long.MAX_VALUE;
    }

    private void lose(String why) {
        if (state != State.HELD) {
            return;
        }
        state = State.OVER;
        loss = why;
        if (alarm != null) {
            alarm.raise();
        }
        if (lost != null) {
            lost.completeAsync(this::lossException, CALLBACKS);
        }
    }

    synchronized boolean isLost() {
        expire(System.nanoTime(), System.currentTimeMillis());
        return loss != null;
    }

    synchronized CompletableFuture<BatonException> lost() {
        if (isLost()) {
            return CompletableFuture.completedFuture(lossException());
        }
        if (lost == null) {
            lost = new CompletableFuture<>();
        }
        return lost;
    }

    void check() {
        if (isLost()) {
            throw lossException();
        }
    }

    // Each is new, since try-with-resources cannot add an exception to itself.
    private synchronized BatonException lossException() {
        return new BatonException(Code.LOST, loss);
    }

    private BatonException unanswered() {
        return new BatonException(Code.UNAVAILABLE, describe("baton serve does not answer"));
    }

    private String describe(String what) {
        return "baton: " + subject + ": " + what;
    }
}
