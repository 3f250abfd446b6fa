// Preloaded into a process, makes each read of a file whose path contains SLOW_PATH a request that takes
// SLOW_MICROSECONDS. With SLOW_BUCKET set, requests follow BufferedGcsRandomAccessFile in TensorFlow's
// gcs_file_system.cc: each open file buffers one block, and only a read larger than a block is fetched as it is.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_FILES = 65536, DEFAULT_BLOCK_MB = 64, BYTES_PER_MICROSECOND = 100 };

atomic_long slow_requests, slow_bytes;  // The benchmarks read these.
static struct { off_t start, end; } buffers[MOST_FILES];

static int is_slow(int file) {
  char link[64], path[4096] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  return file < MOST_FILES && readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("SLOW_PATH"));
}

// Returns where the fetched bytes end.
static off_t request(int file, off_t offset, off_t size) {
  struct stat status;
  fstat(file, &status);
  if (size > status.st_size - offset) size = status.st_size - offset;
  if (size <= 0) return offset;  // The POSIX file system asks again after a short read, and a bucket does not.
  slow_requests++;
  slow_bytes += size;
  usleep(atoi(getenv("SLOW_MICROSECONDS")) + (getenv("SLOW_BUCKET") ? size / BYTES_PER_MICROSECOND : 0));
  return offset + size;
}

static void charge(int file, off_t offset, off_t size) {
  const char *megabytes = getenv("GCS_READ_CACHE_BLOCK_SIZE_MB");
  off_t block = getenv("SLOW_BUCKET") ? (megabytes ? atol(megabytes) : DEFAULT_BLOCK_MB) << 20 : 0;
  off_t missing = offset >= buffers[file].start && offset < buffers[file].end ? buffers[file].end : offset;
  if (size > block) {
    request(file, offset, size);
  } else if (missing < offset + size) {
    buffers[file].start = missing;
    buffers[file].end = request(file, missing, block);
  }
}

ssize_t pread(int file, void *buffer, size_t size, off_t offset) {
  static ssize_t (*real)(int, void *, size_t, off_t);
  if (!real) real = dlsym(RTLD_NEXT, "pread");
  if (is_slow(file)) charge(file, offset, size);
  return real(file, buffer, size, offset);
}

ssize_t pread64(int file, void *buffer, size_t size, off64_t offset) { return pread(file, buffer, size, offset); }

int close(int file) {
  static int (*real)(int);
  if (!real) real = dlsym(RTLD_NEXT, "close");
  if (file >= 0 && file < MOST_FILES) buffers[file].end = 0;
  return real(file);
}
