import java.io.IOException;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;

/** This program's side of ../pair.rs. */
final class Pair {
    static final int PATIENCE_SECONDS = 120;

    interface Program {
        void run(String url, String tag) throws Exception;
    }

    private Pair() {}

    /** Exits either way, since the clients' threads would keep the process alive. */
    static void run(String[] args, Program program) {
        try {
            program.run(args[0], args[1]);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.out.println("passed");
        System.exit(0);
    }

    /** Waits until the other tenant's copy is here too. */
    static void meet() throws IOException {
        System.out.println("meet");
        expect(System.in.read(), (int) '\n');
    }

    static void expect(Object actual, Object expected) {
        if (!Objects.equals(actual, expected)) {
            throw new AssertionError("expected " + expected + ", got " + actual);
        }
    }

    static void expectNext(BlockingQueue<String> heard, String expected) throws Exception {
        expect(heard.poll(PATIENCE_SECONDS, TimeUnit.SECONDS), expected);
    }

    static void eventually(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        while (!condition.call()) {
            if (System.nanoTime() > deadline) {
                throw new AssertionError("timed out waiting until " + what);
            }
            Thread.sleep(20);
        }
    }
}
