import io.github.baton.baton.Baton;
import java.util.concurrent.atomic.LongAdder;

/** Prints the cycles a second of many threads, each with its own name: Cycles THREADS SECONDS. */
public final class Cycles {
    private static final int WARM_UP_MILLIS = 5000; // for the JVM's compiler

    private Cycles() {
    }

    public static void main(String[] args) throws InterruptedException {
        Baton baton = Baton.open();
        LongAdder cycles = new LongAdder();
        for (int i = 0; i < Integer.parseInt(args[0]); i++) {
            String name = "java-" + ProcessHandle.current().pid() + "-" + i;
            Thread thread = new Thread(() -> {
                try {
                    while (true) {
                        baton.lock(name).close();
                        cycles.increment();
                    }
                } catch (InterruptedException | RuntimeException e) {
                    System.err.println(e);
                    Runtime.getRuntime().halt(1);
                }
            });
            thread.setDaemon(true);
            thread.start();
        }
        Thread.sleep(WARM_UP_MILLIS);
        long before = cycles.sum();
        long began = System.nanoTime();
        Thread.sleep((long) (Double.parseDouble(args[1]) * 1000));
        System.out.println((cycles.sum() - before) * 1e9 / (System.nanoTime() - began));
    }
}
