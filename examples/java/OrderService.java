import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.github.baton.baton.Baton;
import io.github.baton.baton.BatonException;
import io.github.baton.baton.Hold;
import io.github.baton.baton.LockOptions;
import io.github.baton.baton.OnceOptions;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.concurrent.Executors;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Makes one order for each request, however often it is sent, and never sells more than the example shop has.
 *
 * <pre>
 * go run ./examples/shop --warehouse --store "$BATON_STORE"
 * java -cp baton.jar OrderService.java http://localhost:8080 8081
 * curl -H 'X-User: ann' -H 'Idempotency-Key: 1' -d 'item=phone&amp;quantity=2' localhost:8081/createOrder
 * </pre>
 */
public final class OrderService {
    private static final Duration PATIENCE = Duration.ofSeconds(30);
    private static final LockOptions STOCK = LockOptions.DEFAULTS.waitAtMost(PATIENCE);
    private static final OnceOptions ORDERS = OnceOptions.DEFAULTS.scope("java-orders").waitAtMost(PATIENCE);

    private final Baton baton = Baton.open();
    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final String shop;

    private OrderService(String shop) {
        this.shop = shop;
    }

    public static void main(String[] args) throws IOException {
        HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(args[1])), 0);
        server.createContext("/createOrder", new OrderService(args[0])::handle);
        server.setExecutor(Executors.newFixedThreadPool(64));
        // Running orders keep their locks while the service drains.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> server.stop(10)));
        server.start();
        System.out.println("listening on port " + server.getAddress().getPort());
    }

    private void handle(HttpExchange exchange) throws IOException {
        try {
            reply(exchange, 201, createOrder(exchange));
        } catch (Refusal refusal) {
            reply(exchange, refusal.status, refusal.getMessage());
        } catch (BatonException e) {
            if (e.result().isPresent()) { // the order was made
                reply(exchange, 201, new String(e.result().get(), UTF_8));
                return;
            }
            switch (e.code()) {
                case MISMATCH -> reply(exchange, 422, "the Idempotency-Key was used for another order");
                case INTERRUPTED, NOT_KEPT -> reply(exchange, 500, "the order may have been made; look before you order again");
                default -> tryAgain(exchange, e);
            }
        } catch (IOException | InterruptedException e) {
            tryAgain(exchange, e);
        }
    }

    private String createOrder(HttpExchange exchange) throws IOException, InterruptedException {
        if (!exchange.getRequestMethod().equals("POST")) {
            throw new Refusal(405, "use POST");
        }
        // A real service takes the user from a verified session.
        String user = header(exchange, "X-User");
        String key = user + "/" + header(exchange, "Idempotency-Key");
        String form = new String(exchange.getRequestBody().readNBytes(4096), UTF_8);
        String item = field(form, "item", "[\\w-]{1,100}");
        int quantity = Integer.parseInt(field(form, "quantity", "[1-9][0-9]{0,8}"));

        byte[] payload = (quantity + " " + item).getBytes(UTF_8);
        return new String(baton.once(key, payload, ORDERS, run -> sell(user, item, quantity).getBytes(UTF_8)).value(), UTF_8);
    }

    /** Returns the order's ID. */
    private String sell(String user, String item, int quantity) throws IOException, InterruptedException {
        String order = null;
        try (Hold held = baton.lock("stock/" + item, STOCK)) {
            String url = shop + "/warehouse/" + item + "?token=" + held.token();
            if (Long.parseLong(call("GET", url)) < quantity) {
                throw new Refusal(410, "there is not enough in stock");
            }
            try {
                order = call("POST", url + "&user=" + user + "&quantity=" + quantity);
            } catch (IOException | InterruptedException e) {
                throw new BatonException(BatonException.Code.INTERRUPTED, "the warehouse may have recorded the sale: " + e);
            }
        } catch (Refusal refusal) { // nothing was sold, even if the lock was lost too
            throw new Refusal(refusal.status, refusal.getMessage());
        } catch (BatonException e) {
            if (order == null) { // losing the lock after the sale undoes nothing
                throw e;
            }
        }
        return order;
    }

    private String call(String method, String url) throws IOException, InterruptedException {
        HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(url)).method(method, HttpRequest.BodyPublishers.noBody());
        HttpResponse<String> response = http.send(request.timeout(PATIENCE).build(), HttpResponse.BodyHandlers.ofString());
        return switch (response.statusCode()) {
            case 200 -> response.body();
            case 404 -> throw new Refusal(404, "the item is not sold here");
            case 409 -> throw new Refusal(503, "the lock was lost; try again, with the same Idempotency-Key");
            default -> throw new IOException(response.statusCode() + " " + response.body());
        };
    }

    private static String header(HttpExchange exchange, String name) {
        String value = exchange.getRequestHeaders().getFirst(name);
        if (value == null || !value.matches("[\\w.@-]{1,100}")) {
            throw new Refusal(400, name + " must have 1 to 100 letters, digits or any of _.@-");
        }
        return value;
    }

    private static String field(String form, String name, String pattern) {
        Matcher match = Pattern.compile("(?:^|&)" + name + "=(" + pattern + ")(?:&|$)").matcher(form);
        if (!match.find()) {
            throw new Refusal(400, name + " is missing or bad, in a form such as item=phone&quantity=2");
        }
        return match.group(1);
    }

    private static void tryAgain(HttpExchange exchange, Exception cause) throws IOException {
        System.err.println(cause);
        reply(exchange, 503, "try again, with the same Idempotency-Key");
    }

    private static void reply(HttpExchange exchange, int status, String text) throws IOException {
        try (exchange) {
            byte[] body = (text + "\n").getBytes(UTF_8);
            exchange.getResponseHeaders().set("Content-Type", "text/plain; charset=utf-8");
            exchange.sendResponseHeaders(status, body.length);
            exchange.getResponseBody().write(body);
        }
    }

    /** Nothing was sold, so nothing is stored, and a retry runs again. */
    private static final class Refusal extends RuntimeException {
        private static final long serialVersionUID = 1;
        private final int status;

        Refusal(int status, String message) {
            super(message);
            this.status = status;
        }
    }
}
