import static java.nio.charset.StandardCharsets.UTF_8;

import io.github.baton.baton.Baton;
import io.github.baton.baton.BatonException;
import io.github.baton.baton.Hold;
import io.github.baton.baton.Lease;
import io.github.baton.baton.LockOptions;
import io.github.baton.baton.OnceOptions;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;

/** The Java actor, as ../doc.go describes it. Each Actor is the thread of one tag. */
public final class Actor extends Thread {
    private static final String SOCKET = System.getenv().getOrDefault("ACTOR_SOCKET", "");
    private static final Baton BATON = SOCKET.isEmpty() ? Baton.open() : Baton.connect(Path.of(SOCKET));

    private final List<String> words;
    private final BlockingQueue<List<String>> orders = new LinkedBlockingQueue<>();

    private Actor(List<String> words) {
        this.words = words;
        setDaemon(true);
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Thread main = Thread.currentThread();
        Thread drain = new Thread(() -> {
            System.out.println("actor signalled");
            try {
                main.join();
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
            Runtime.getRuntime().halt(0);
        });
        Runtime.getRuntime().addShutdownHook(drain);
        System.out.println("actor ready");

        Map<String, Actor> actors = new HashMap<>();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null && !line.equals("exit");) {
            List<String> words = List.of(line.split(" ", -1));
            switch (words.get(0)) {
                case "lock", "once", "forget" -> actors.compute(words.get(1), (tag, old) -> new Actor(words)).start();
                case "cancel" -> actors.get(words.get(1)).interrupt();
                default -> actors.get(words.get(1)).orders.put(words);
            }
        }
        if (!drain.isAlive()) {
            Runtime.getRuntime().removeShutdownHook(drain);
        }
    }

    @Override
    public void run() {
        try {
            switch (words.get(0)) {
                case "lock" -> lock();
                case "once" -> once();
                default -> {
                    BATON.forget(decode(words.get(2)), onceOptions(3));
                    say("forgotten");
                }
            }
        } catch (BatonException e) {
            say("error " + e.code().name().toLowerCase(Locale.ROOT).replace('_', '-'));
        } catch (InterruptedException e) {
            say("error cancelled");
        } catch (IOException e) {
            say(e.getSuppressed().length == 0 ? "error failed" : "error lost");
        }
    }

    private void lock() throws InterruptedException {
        List<String> names = Arrays.stream(words.get(2).split(",", -1)).map(Actor::decode).toList();
        try (Hold held = BATON.lockAll(names, lockOptions())) {
            say("held " + held.tokens().stream().map(String::valueOf).collect(Collectors.joining(",")));
            nextOrder(held);
        }
        say("released");
    }

    private void once() throws IOException, InterruptedException {
        Baton.Result result = BATON.once(decode(words.get(2)), decode(words.get(3)).getBytes(UTF_8), onceOptions(4), run -> {
            say(run.afterInterruption() ? "running 1" : "running 0");
            List<String> order = nextOrder(run);
            return switch (order.get(0)) {
                case "done" -> decode(order.get(2)).getBytes(UTF_8);
                case "fail" -> throw new IOException("the work has failed");
                default -> throw new BatonException(BatonException.Code.INTERRUPTED, "nobody knows");
            };
        });
        String value = URLEncoder.encode(new String(result.value(), UTF_8), UTF_8);
        say("result " + value.replace("+", "%20").replace("*", "%2A").replace("%7E", "~"));
    }

    /** A loss counts as told when both the interrupt and the future have told it. */
    private List<String> nextOrder(Lease lease) throws InterruptedException {
        var lost = lease.lost();
        try {
            return orders.take();
        } catch (InterruptedException e) {
            lost.join();
            say("lost");
            return orders.take();
        }
    }

    private LockOptions lockOptions() {
        LockOptions options = LockOptions.DEFAULTS;
        for (String word : words.subList(3, words.size())) {
            String[] option = word.split("=", 2);
            options = switch (option[0]) {
                case "wait" -> options.waitAtMost(millis(option[1]));
                case "ttl" -> options.ttl(millis(option[1]));
                case "grace" -> options.grace(millis(option[1]));
                case "min-hold" -> options.minHold(millis(option[1]));
                case "max-hold" -> options.maxHold(millis(option[1]));
                case "shared" -> options.shared();
                case "limit" -> options.limit(Integer.parseInt(option[1]));
                case "owner" -> options.owner(decode(option[1]));
                default -> throw new IllegalArgumentException(word);
            };
        }
        return options;
    }

    private OnceOptions onceOptions(int from) {
        OnceOptions options = OnceOptions.DEFAULTS;
        for (String word : words.subList(from, words.size())) {
            String[] option = word.split("=", 2);
            options = switch (option[0]) {
                case "wait" -> options.waitAtMost(millis(option[1]));
                case "keep" -> options.keep(millis(option[1]));
                case "scope" -> options.scope(decode(option[1]));
                case "retry-interrupted" -> options.retryInterrupted();
                default -> throw new IllegalArgumentException(word);
            };
        }
        return options;
    }

    private void say(String what) {
        System.out.println(words.get(1) + " " + what);
    }

    private static Duration millis(String text) {
        return Duration.ofMillis(Long.parseLong(text));
    }

    private static String decode(String text) {
        return URLDecoder.decode(text.replace("+", "%2B"), UTF_8);
    }
}
