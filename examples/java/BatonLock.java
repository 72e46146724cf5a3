import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** A baton lock for Java, through "baton hold". Run: java BatonLock.java NAME STEPS */
public final class BatonLock implements AutoCloseable {
    /** The lock was not granted, or was lost. The code is baton's exit code. */
    public static final class LockException extends IOException {
        public final int code;

        LockException(int code) {
            super("baton hold exited with " + code);
            this.code = code;
        }
    }

    /** The fencing token. */
    public final long token;
    /** Completes when the hold ends. Stop the work as soon as it does. */
    public final CompletableFuture<?> lost;

    private final Process baton;

    /** Waits for the lock. */
    public BatonLock(String name, String... flags) throws IOException {
        List<String> command = new ArrayList<>(List.of("baton", "hold"));
        command.addAll(List.of(flags));
        command.addAll(List.of("--", name));
        baton = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
        BufferedReader output = new BufferedReader(new InputStreamReader(baton.getInputStream()));
        String line = output.readLine();
        if (line == null) {
            throw new LockException(baton.onExit().join().exitValue());
        }
        token = Long.parseLong(line);
        // Reading returns when the hold ends. It gets a thread of its own, since a pool may be busy.
        lost = CompletableFuture.supplyAsync(() -> output.lines().count(), task -> {
            Thread reader = new Thread(task, "baton " + name);
            reader.setDaemon(true);
            reader.start();
        });
    }

    @Override
    public void close() throws IOException {
        baton.getOutputStream().close();
        int code = baton.onExit().join().exitValue();
        if (code != 0) {
            throw new LockException(code);
        }
    }

    public static void main(String[] args) throws Exception {
        try (BatonLock lock = new BatonLock(args[0], "--wait", "5m")) {
            System.out.println("working with token " + lock.token);
            for (int step = 0; step < Integer.parseInt(args[1]); step++) {
                if (lock.lost.isDone()) {
                    System.out.println("stopped: the lock is lost");
                    break;
                }
                Thread.sleep(100); // one step of work
            }
        } catch (LockException e) {
            System.exit(e.code);
        }
    }
}
