package io.github.baton.baton;

/**
 * Interrupts one thread for its lost holds. It takes the interrupt back when the last of them is closed, where an
 * exception reports the loss, so that the thread can go on to answer its caller or to lock again.
 */
final class Alarm {
    private static final ThreadLocal<Alarm> OF_THREAD = ThreadLocal.withInitial(Alarm::new);

    private final Thread thread = Thread.currentThread();
    private int lostHolds;
    private boolean ours; // nobody else had interrupted the thread

    static Alarm ofThisThread() {
        return OF_THREAD.get();
    }

    synchronized boolean isRaised() {
        return lostHolds > 0;
    }

    synchronized void raise() {
        lostHolds++;
        ours |= !thread.isInterrupted();
        thread.interrupt();
    }

    synchronized void settle() {
        if (--lostHolds == 0 && ours) {
            ours = false;
            if (thread == Thread.currentThread()) {
                Thread.interrupted();
            }
        }
    }
}
