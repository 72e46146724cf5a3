package io.github.baton.baton;

import java.io.Closeable;
import java.io.IOException;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;

/** The way to a server. Only a Connection's own threads use it, since an interrupt would close a channel. */
record Transport(Input input, Output output, Closeable endOutput, Closeable endInput) {
    interface Input {
        int read(byte[] into) throws IOException;
    }

    interface Output {
        void write(byte[] bytes) throws IOException;
    }

    interface Opener {
        Transport open() throws IOException;
    }

    /** Starts a server, which ends with its input. With a null store it uses the BATON_STORE that it inherits. */
    static Transport start(String store) throws IOException {
        ProcessBuilder builder = new ProcessBuilder("baton", "serve").redirectError(ProcessBuilder.Redirect.INHERIT);
        if (store != null) {
            builder.environment().put("BATON_STORE", store);
            builder.environment().remove("BATON_STORE_FILE");
        }
        Process server = builder.start();
        Output output = bytes -> {
            server.getOutputStream().write(bytes);
            server.getOutputStream().flush();
        };
        return new Transport(server.getInputStream()::read, output, server.getOutputStream(), server.getInputStream());
    }

    // The streams of java.nio.channels.Channels would make a write wait for a blocked read.
    static Transport connect(Path socket) throws IOException {
        SocketChannel channel = SocketChannel.open(UnixDomainSocketAddress.of(socket));
        Output output = bytes -> {
            for (ByteBuffer rest = ByteBuffer.wrap(bytes); rest.hasRemaining();) {
                channel.write(rest);
            }
        };
        return new Transport(into -> channel.read(ByteBuffer.wrap(into)), output, channel::shutdownOutput, channel);
    }
}
