#include "engine/disk/file_writer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace tacit {
namespace {

// Charged for every job, so that the buffer's size also bounds their number.
constexpr int64_t kJobBytes = 4096;

// A write past the limit on file size then fails, as on a full disk, instead of ending the process.
void block_file_size_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

FileWriter::FileWriter(std::filesystem::path folder)
    : folder_(std::move(folder)), thread_([this] { work(); }) {}

FileWriter::~FileWriter() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void FileWriter::write(const BlockId& id, std::shared_ptr<const Block> block) {
  const int64_t bytes = block->slots.size();
  post([this, id, block = std::move(block)] { write_now(id, *block); }, bytes);
}

void FileWriter::remove(const BlockId& id) {
  post([path = folder_ / block_file_name(id)] { unlink(path.c_str()); });
}

void FileWriter::touch(const BlockId& id) {
  post([path = folder_ / block_file_name(id)] {
    utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  });
}

bool FileWriter::has_room() const {
  const std::scoped_lock lock(mutex_);
  return waiting_bytes_ < kBufferBytes;
}

void FileWriter::wait_until_done() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return jobs_.empty(); });
}

int64_t FileWriter::written_bytes() const {
  const std::scoped_lock lock(mutex_);
  return written_bytes_;
}

std::vector<BlockId> FileWriter::take_failures() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(failures_, {});
}

void FileWriter::post(std::function<void()> run, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  jobs_.push_back({std::move(run), bytes + kJobBytes});
  waiting_bytes_ += jobs_.back().bytes;
  changed_.notify_all();
}

void FileWriter::work() {
  block_file_size_signal();
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return !jobs_.empty() || stopping_; });
    if (jobs_.empty()) return;
    std::function<void()> run = std::move(jobs_.front().run);
    lock.unlock();
    std::exchange(run, nullptr)();
    lock.lock();
    waiting_bytes_ -= jobs_.front().bytes;
    jobs_.pop_front();
    changed_.notify_all();
  }
}

void FileWriter::write_now(const BlockId& id, const Block& block) {
  try {
    write_block(folder_ / block_file_name(id), block);
    failing_ = false;
    const std::scoped_lock lock(mutex_);
    written_bytes_ += block.slots.size();
  } catch (const Error& error) {
    if (!failing_.exchange(true)) {
      log::warning("prefixes are not being saved to the disk: {}", error.what());
    }
    const std::scoped_lock lock(mutex_);
    failures_.push_back(id);
  }
}

}  // namespace tacit
