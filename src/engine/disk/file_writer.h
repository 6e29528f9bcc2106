#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/disk/block_file.h"

namespace tacit {

// Changes the files of a folder on a thread of its own, in the order asked.
class FileWriter {
 public:
  // Callers hold back while this much is waiting to be written.
  static constexpr int64_t kBufferBytes = 128 << 20;

  explicit FileWriter(std::filesystem::path folder);
  ~FileWriter();  // finishes what has been asked

  void write(const BlockId& id, std::shared_ptr<const Block> block);
  void remove(const BlockId& id);
  void touch(const BlockId& id);

  bool has_room() const;
  bool failing() const { return failing_; }  // whether the latest write failed
  void wait_until_done();
  int64_t written_bytes() const;

  // The blocks that could not be written, since the last call.
  std::vector<BlockId> take_failures();

 private:
  struct Job {
    std::function<void()> run;
    int64_t bytes = 0;
  };

  void post(std::function<void()> run, int64_t bytes = 0);
  void work();
  void write_now(const BlockId& id, const Block& block);

  const std::filesystem::path folder_;
  std::atomic<bool> failing_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;  // the first stays here while it runs
  int64_t waiting_bytes_ = 0;
  int64_t written_bytes_ = 0;
  std::vector<BlockId> failures_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace tacit
