#include <gmock/gmock.h>

#include <cstring>

#include "base/buffer.h"
#include "base/cgroup.h"
#include "base/system_memory.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

TEST(Cgroup, TheTightestAncestorBindsAndThePageCacheIsFree) {
  const TempDir root;
  root.write("proc/self/cgroup", "0::/outer/inner\n");
  root.write("sys/fs/cgroup/outer/memory.max", "1000\n");
  root.write("sys/fs/cgroup/outer/memory.current", "900\n");
  root.write("sys/fs/cgroup/outer/memory.stat", "anon 400\ninactive_file 200\nactive_file 300\n");
  root.write("sys/fs/cgroup/outer/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  root.write("sys/fs/cgroup/outer/inner/memory.current", "10\n");
  root.write("sys/fs/cgroup/outer/inner/cpu.max", "250000 100000\n");
  const CgroupLimits limits = read_cgroup_limits(root.path());
  EXPECT_EQ(limits.free_memory_bytes, 600);
  EXPECT_EQ(limits.processors, 2.5);
}

TEST(Cgroup, ReadsVersionOneInsideAContainer) {
  const TempDir root;
  root.write("proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "300\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "active_file 7\ntotal_active_file 100\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  const CgroupLimits limits = read_cgroup_limits(root.path());
  EXPECT_EQ(limits.free_memory_bytes, 800);
  EXPECT_EQ(limits.processors, 4.0);
}

TEST(Cgroup, NoFilesMeanNoLimits) {
  const CgroupLimits limits = read_cgroup_limits(TempDir().path());
  EXPECT_FALSE(limits.free_memory_bytes || limits.processors);
  EXPECT_GT(available_memory_bytes(), 0);
}

TEST(Buffer, IsAlignedAndWritableAtEverySize) {
  Buffer buffer;
  for (const int64_t bytes : {1, 5000, (3 << 20) + 1}) {
    auto* memory = buffer.reserve<char>(bytes);
    std::memset(memory, 1, bytes);
    EXPECT_GE(buffer.size(), bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % 64, 0);
  }
  EXPECT_THAT([] { Buffer(int64_t{1} << 62).size(); }, fails_with("cannot reserve"));
}

}  // namespace
}  // namespace tacit::test
