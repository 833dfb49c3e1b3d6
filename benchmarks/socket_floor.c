/* One end of the unbatched load, with no AMQP in it. socket_floor.py runs both ends.
 *
 *     socket_floor relay|clients SECONDS PUBLISHER CONSUMER [PUBLISHER CONSUMER ...]
 *
 * The numbers are connected sockets, a pair for each queue. After SECONDS, or once the other end
 * has gone, it prints how many messages it has read and its CPU time in seconds.
 */
#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>

/* A body of 256 bytes in its three frames, and a basic.ack. */
#define MESSAGE_BYTES 320
#define ACK_BYTES 21
#define EVENTS_MAX 256

/* A socket, what arrives on it, and what each whole arrival is answered with. */
struct stream {
    int socket;
    int unit_bytes;
    int answer_bytes;
    /* The socket to which each arrival is passed on, or -1. */
    int onward;
    int partial_bytes;
};

static char bytes[64 * 1024];
static long messages;

/* False if the other end has gone. */
static bool went_through(ssize_t result) {
    if (result < 0 && errno != EPIPE && errno != ECONNRESET)
        err(1, "socket");
    return result > 0;
}

static bool put(int socket, int size) {
    return went_through(send(socket, bytes, size, MSG_NOSIGNAL));
}

static bool serve(struct stream *stream) {
    ssize_t size = recv(stream->socket, bytes, sizeof bytes, 0);
    if (!went_through(size))
        return false;
    int units = (stream->partial_bytes + size) / stream->unit_bytes;
    stream->partial_bytes = (stream->partial_bytes + size) % stream->unit_bytes;
    if (!units)
        return true;
    if (stream->unit_bytes == MESSAGE_BYTES)
        messages += units;
    if (stream->onward >= 0 && !put(stream->onward, units * stream->unit_bytes))
        return false;
    return !stream->answer_bytes || put(stream->socket, units * stream->answer_bytes);
}

static void add_stream(int epoll, int socket, int unit_bytes, int answer_bytes, int onward) {
    struct stream *stream = malloc(sizeof *stream);
    if (!stream)
        err(1, "malloc");
    *stream = (struct stream){socket, unit_bytes, answer_bytes, onward, 0};
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = stream};
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &interest))
        err(1, "epoll_ctl");
}

static long now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000L + time.tv_nsec / 1000000;
}

static void serve_until(int epoll, long end_ms) {
    struct epoll_event events[EVENTS_MAX];
    long left_ms;
    while ((left_ms = end_ms - now_ms()) > 0) {
        int count = epoll_wait(epoll, events, EVENTS_MAX, left_ms);
        if (count < 0 && errno != EINTR)
            err(1, "epoll_wait");
        for (int index = 0; index < count; index++)
            if (!serve(events[index].data.ptr))
                return;
    }
}

int main(int count, char **arguments) {
    if (count < 5 || count % 2 == 0)
        errx(2, "usage: socket_floor relay|clients SECONDS PUBLISHER CONSUMER ...");
    int epoll = epoll_create1(0);
    if (epoll < 0)
        err(1, "epoll_create1");
    for (int index = 3; index < count; index += 2) {
        int publisher = atoi(arguments[index]), consumer = atoi(arguments[index + 1]);
        if (strcmp(arguments[1], "relay") == 0) {
            add_stream(epoll, publisher, MESSAGE_BYTES, ACK_BYTES, consumer);
            add_stream(epoll, consumer, ACK_BYTES, 0, -1);
        } else {
            add_stream(epoll, publisher, ACK_BYTES, MESSAGE_BYTES, -1);
            add_stream(epoll, consumer, MESSAGE_BYTES, ACK_BYTES, -1);
            put(publisher, MESSAGE_BYTES);
        }
    }
    clock_t started = clock();
    serve_until(epoll, now_ms() + 1000 * atof(arguments[2]));
    printf("%ld %f\n", messages, (double)(clock() - started) / CLOCKS_PER_SEC);
    return 0;
}
