package io.github.baton.baton;

import static io.github.baton.baton.BatonTest.assertFails;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import io.github.baton.baton.BatonException.Code;
import java.io.BufferedReader;
import java.io.IOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;
import org.junit.rules.Timeout;

/** The client with a scripted server, for what the real one does only by chance. */
public class StandInTest {
    private static final String HELLO = "hello 0 version=1\n";

    @Rule public final TemporaryFolder folder = new TemporaryFolder();
    @Rule public final Timeout timeout = Timeout.seconds(120);

    private ServerSocketChannel listener;
    private volatile SocketChannel channel;
    private BufferedReader lines;
    private Baton baton;

    private interface Script {
        void play() throws Exception;
    }

    @Before
    public void listen() throws IOException {
        Path socket = folder.getRoot().toPath().resolve("s");
        listener = ServerSocketChannel.open(StandardProtocolFamily.UNIX).bind(UnixDomainSocketAddress.of(socket));
        baton = Baton.connect(socket);
    }

    @After
    public void close() throws IOException {
        listener.close();
        channel.close();
        baton.close();
    }

    private FutureTask<Void> serve(Script script) {
        FutureTask<Void> server = new FutureTask<>(() -> {
            channel = listener.accept();
            lines = new BufferedReader(Channels.newReader(channel, UTF_8));
            script.play();
            return null;
        });
        Connection.daemon("server", server).start();
        return server;
    }

    private void answer(String request, String text) throws IOException {
        assertEquals(request, lines.readLine());
        send(text);
    }

    private void send(String text) throws IOException {
        channel.write(UTF_8.encode(text));
    }

    private static String lease(long millis) {
        return " token=9007199254740993 until=" + (System.currentTimeMillis() + millis) + " left=" + millis + "\n";
    }

    @Test
    public void theClientsOwnTimerInterruptsAndTheCloseTakesTheInterruptBack() throws Exception {
        FutureTask<Void> server = serve(() -> {
            answer("lock 1 name=x", HELLO + "granted 1" + lease(600_000));
            answer("lock 2 name=y", "granted 2" + lease(600_000));
        });
        Hold outer = baton.lock("x");
        Hold inner = baton.lock("y");
        assertEquals(9007199254740993L, outer.token());
        server.get();
        var outerLost = outer.lost();
        var innerLost = inner.lost();
        Connection.daemon("renewer", new FutureTask<>(() -> {
            send("renewed 1" + lease(50) + "renewed 2" + lease(50));
            return null;
        })).start();
        assertEquals(Code.LOST, outerLost.join().code());
        assertEquals(Code.LOST, innerLost.join().code());
        assertFails(Code.LOST, inner::close);
        assertTrue("the outer hold is lost too", Thread.currentThread().isInterrupted());
        assertFails(Code.LOST, () -> baton.lock("x"));
        assertFails(Code.LOST, outer::close);
        assertFalse(Thread.interrupted());
    }

    @Test
    public void aGrantThatIsReadTooLateIsCancelled() throws Exception {
        String late = "granted 1 token=1 until=" + (System.currentTimeMillis() - 1) + " left=600000\n";
        FutureTask<Void> server = serve(() -> {
            answer("lock 1 name=x", HELLO + late + "renewed 1" + lease(600_000));
            answer("cancel 1", "");
        });
        assertFails(Code.LOST, () -> baton.lock("x"));
        server.get();
    }

    @Test
    public void anInterruptCancelsOneWaitAndHarmsNoOtherHold() throws Exception {
        Thread caller = Thread.currentThread();
        FutureTask<Void> server = serve(() -> {
            answer("lock 1 name=x", HELLO + "granted 1" + lease(600_000));
            answer("lock 2 name=y", "news 1 from=later\n");
            caller.interrupt();
            answer("cancel 2", "error 2 code=cancelled\n");
            answer("unlock 1", "ok 1\n");
        });
        Hold held = baton.lock("x");
        assertThrows(InterruptedException.class, () -> baton.lock("y"));
        caller.interrupt();
        held.close();
        assertTrue("an interrupt from elsewhere is kept", Thread.interrupted());
        server.get();
    }

    @Test
    public void aCallbackThatBlocksHidesNoOtherLoss() throws Exception {
        FutureTask<Void> server = serve(() -> {
            answer("lock 1 name=x", HELLO + "granted 1" + lease(600_000));
            answer("lock 2 name=y", "granted 2" + lease(600_000));
        });
        LockOptions detached = LockOptions.DEFAULTS.detached();
        var first = baton.lock("x", detached).lost();
        var second = baton.lock("y", detached).lost();
        CountDownLatch told = new CountDownLatch(1);
        first.thenRun(second::join).thenRun(told::countDown);
        server.get();
        send("lost 1 message=broken\nlost 2 message=broken\n");
        told.await();
        assertEquals("broken", second.join().getMessage());
    }

    @Test
    public void halfAResultIsNoResultAndTheNextCallConnectsAgain() throws Exception {
        serve(() -> {
            answer("once 1 key=k payload= wait=0", HELLO + "result 1 value=ord");
            channel.close();
        });
        assertFails(Code.UNAVAILABLE, () -> baton.once("k", new byte[0], run -> null));
        serve(() -> {
            answer("once 1 key=k payload= wait=0", HELLO + "run 1" + lease(600_000));
            answer("done 1 value=%FF", "error 1 code=not-kept\n");
        });
        byte[] value = {-1};
        assertArrayEquals(value, assertFails(Code.NOT_KEPT, () -> baton.once("k", new byte[0], run -> value)).result().orElseThrow());
    }

    @Test
    public void aLaterVersionIsRefused() {
        serve(() -> answer("lock 1 name=x", "hello 0 version=2\ngranted 1" + lease(600_000)));
        assertFails(Code.UNSUPPORTED, () -> baton.lock("x"));
    }
}
