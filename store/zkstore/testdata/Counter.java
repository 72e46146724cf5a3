import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;

/** Increments /counter under Curator's mutex. Arguments: server, lock path, rounds. */
public class Counter {
    public static void main(String[] args) throws Exception {
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(args[0], new RetryNTimes(3, 100))) {
            client.start();
            client.blockUntilConnected();
            InterProcessMutex mutex = new InterProcessMutex(client, args[1]);
            for (int round = 0; round < Integer.parseInt(args[2]); round++) {
                mutex.acquire();
                int seen = Integer.parseInt(new String(client.getData().forPath("/counter")));
                Thread.sleep(2);
                client.setData().forPath("/counter", Integer.toString(seen + 1).getBytes());
                mutex.release();
            }
        }
    }
}
