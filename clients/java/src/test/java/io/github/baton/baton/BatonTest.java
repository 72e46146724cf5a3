package io.github.baton.baton;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import io.github.baton.baton.BatonException.Code;
import java.io.IOException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.function.ThrowingRunnable;
import org.junit.rules.TemporaryFolder;
import org.junit.rules.Timeout;

/** The client with the real {@code baton serve} from the PATH, on SQLite. */
public class BatonTest {
    private static final LockOptions LONG = LockOptions.DEFAULTS.ttl(Duration.ofMinutes(5));
    private static final LockOptions TRY = LONG.waitAtMost(Duration.ZERO).detached();

    @Rule public final TemporaryFolder folder = new TemporaryFolder();
    @Rule public final Timeout timeout = Timeout.seconds(180);

    private String store;
    private Baton baton;

    @Before
    public void open() {
        store = "sqlite://" + folder.getRoot() + "/locks.db";
        baton = Baton.open(store);
    }

    @After
    public void close() {
        baton.close();
    }

    static BatonException assertFails(Code code, ThrowingRunnable call) {
        BatonException e = assertThrows(BatonException.class, call);
        assertEquals(e.getMessage(), code, e.code());
        return e;
    }

    @Test
    public void aThreadReentersAndItsLastCloseReleases() throws Exception {
        Hold outer = baton.lockAll(List.of("x", "y"), LONG.owner("ann lée"));
        Hold inner = baton.lock("y");
        assertEquals(outer.tokens().get(1).longValue(), inner.token());
        assertFails(Code.INVALID, () -> baton.lockAll(List.of("z", "y"), LONG));
        outer.close();
        outer.close();
        assertEquals("ann lée", assertFails(Code.BUSY, () -> baton.lock("y", TRY)).holder().orElseThrow());
        inner.close();
        try (Hold next = baton.lock("y", LONG.shared())) {
            assertTrue(next.token() > inner.token());
            assertFails(Code.INVALID, () -> baton.lock("y"));
        }
    }

    @Test
    public void workThatFailsAfterLosingAnotherLockDoesNotRunAgain() throws Exception {
        LockOptions brief = LONG.maxHold(Duration.ofMillis(200));
        Baton.Work<RuntimeException> call = run -> {
            try {
                Thread.sleep(60_000);
            } catch (InterruptedException e) {
                throw new IllegalStateException("the call was cut off");
            }
            return null;
        };
        assertThrows(RuntimeException.class, () -> baton.once("outside", new byte[0], run -> {
            try (Hold held = baton.lock("x", brief)) {
                assertTrue(held.token() > 0);
                return call.run(run);
            }
        }));
        assertThrows(IllegalStateException.class, () -> {
            try (Hold held = baton.lock("y", LONG.maxHold(Duration.ofSeconds(3)))) {
                assertTrue(held.token() > 0);
                baton.once("inside", new byte[0], call);
            }
        });
        for (String key : List.of("outside", "inside")) {
            assertFails(Code.INTERRUPTED, () -> baton.once(key, new byte[0], run -> null));
        }
    }

    @Test
    public void threadsExcludeEachOther() throws Exception {
        AtomicInteger inside = new AtomicInteger();
        Callable<Long> visit = () -> {
            try (Hold held = baton.lock("x", LONG)) {
                assertEquals(1, inside.incrementAndGet());
                Thread.sleep(1);
                inside.decrementAndGet();
                return held.token();
            }
        };
        ExecutorService threads = Executors.newFixedThreadPool(16);
        for (Future<Long> token : threads.invokeAll(Collections.nCopies(48, visit))) {
            assertTrue(token.get() > 0);
        }
        threads.shutdown();
    }

    @Test
    public void aWaitingPoolThreadRunsNoOtherTaskInsideItsHold() throws Exception {
        AtomicInteger inside = new AtomicInteger();
        CompletableFuture<Integer> seen = new CompletableFuture<>();
        ForkJoinPool.commonPool().execute(new FutureTask<>(() -> {
            try (Hold held = baton.lock("x", LONG)) {
                Thread holder = Thread.currentThread();
                inside.set(1);
                seen.completeAsync(() -> Thread.currentThread() == holder ? inside.get() : 0);
                baton.lock("y", LONG).close();
                inside.set(0);
                return held.token();
            }
        }));
        assertEquals(0, seen.get().intValue());
    }

    @Test
    public void closingTheClientCancelsTheWaitsAndLeavesAnOpenHoldInPlace() throws Exception {
        try (Baton other = Baton.open(store)) {
            try (Hold held = baton.lock("x", LONG)) {
                FutureTask<BatonException> waiter = new FutureTask<>(() -> assertFails(Code.CLOSED, () -> baton.lock("x")));
                Thread thread = Connection.daemon("waiter", waiter);
                thread.start();
                while (thread.isAlive() && thread.getState() != Thread.State.TIMED_WAITING) {
                    Thread.sleep(1);
                }
                baton.close();
                waiter.get();
                assertFails(Code.CLOSED, () -> baton.lock("y"));
                assertFails(Code.BUSY, () -> other.lock("x", TRY));
                assertFalse(held.isLost());
            }
            other.lock("x", TRY).close();
        }
    }

    @Test
    public void onceRethrowsTheWorksExceptionAndReplaysAnyBytes() throws Exception {
        byte[] bytes = new byte[200_000];
        for (int i = 0; i < bytes.length; i++) {
            bytes[i] = (byte) i;
        }
        assertThrows(IOException.class, () -> baton.once("k", bytes, run -> {
            throw new IOException();
        }));
        assertFalse(baton.once("k", bytes, run -> bytes).replayed());
        Baton.Result again = baton.once("k", bytes, run -> "ran twice".getBytes(UTF_8));
        assertTrue(again.replayed());
        assertArrayEquals(bytes, again.value());
    }

    @Test
    public void badInputIsRefusedAndShowsNoPassword() {
        assertFails(Code.INVALID, () -> baton.lock("half a pair \ud83d"));
        assertFails(Code.INVALID, () -> LONG.waitAtMost(Duration.ofNanos(-1)));
        try (Baton bad = Baton.open("nosuch://ann:hunter2@host")) {
            String message = assertFails(Code.INVALID, () -> bad.lock("x")).getMessage();
            assertTrue(message, message.contains("nosuch") && !message.contains("hunter2"));
        }
    }
}
