package io.github.baton.baton;

import java.util.HashMap;
import java.util.Map;

/** The options of a request, encoded once. */
record Fields(Map<String, String> byKey, String encoded, long waitMillis) {
    static final Fields NONE = new Fields(Map.of(), "", Request.NO_LIMIT);

    Fields with(String key, String value) {
        Map<String, String> next = new HashMap<>(byKey);
        next.put(key, Line.field(key, value));
        return new Fields(next, String.join("", next.values()), key.equals("wait") ? Long.parseLong(value) : waitMillis);
    }

    String encoded(String key) {
        return byKey.getOrDefault(key, "");
    }
}
