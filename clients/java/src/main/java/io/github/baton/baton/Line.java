package io.github.baton.baton;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URLDecoder;
import java.net.URLEncoder;
import java.time.Duration;

/** One line of the protocol: a verb, an ID and percent-encoded fields. */
record Line(String verb, long id, String fields) {
    static Line parse(String text) {
        int verbEnd = text.indexOf(' ');
        int idEnd = endOfWord(text, verbEnd + 1);
        return new Line(text.substring(0, verbEnd), Long.parseLong(text, verbEnd + 1, idEnd, 10), text.substring(idEnd));
    }

    /** Stands for a final line that the server will not send. */
    static Line error(String code, String message) {
        return new Line("error", 0, field("code", code) + field("message", message));
    }

    boolean is(String other) {
        return verb.equals(other);
    }

    /** Returns no bytes for a field that is absent. */
    byte[] bytes(String key) {
        int at = fields.indexOf(" " + key + "=");
        String raw = at < 0 ? "" : fields.substring(at + key.length() + 2, endOfWord(fields, at + 1));
        return URLDecoder.decode(raw, ISO_8859_1).getBytes(ISO_8859_1);
    }

    String text(String key) {
        return new String(bytes(key), UTF_8);
    }

    long number(String key) {
        return Long.parseLong(text(key));
    }

    private static int endOfWord(String text, int from) {
        int space = text.indexOf(' ', from);
        return space < 0 ? text.length() : space;
    }

    static String field(String key, byte[] value) {
        return " " + key + "=" + URLEncoder.encode(new String(value, ISO_8859_1), ISO_8859_1).replace("+", "%20").replace("*", "%2A");
    }

    static String field(String key, String value) {
        byte[] bytes = value.getBytes(UTF_8);
        // Half of a surrogate pair would become "?", which makes two keys one.
        if (!new String(bytes, UTF_8).equals(value)) {
            throw new BatonException(BatonException.Code.INVALID, "baton: the " + key + " is not valid Unicode");
        }
        return field(key, bytes);
    }

    /** Rounds up, since 0 often means "no limit". */
    static long millis(Duration d) {
        if (d.isNegative() || d.toDays() > 100 * 366) {
            throw new BatonException(BatonException.Code.INVALID, "baton: the duration " + d + " is negative or too long");
        }
        return d.plusNanos(999_999).toMillis();
    }
}
