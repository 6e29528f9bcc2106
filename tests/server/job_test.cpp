#include "server/job.h"

#include <future>
#include <mutex>
#include <thread>

#include "server/api_fixture.h"
#include "server/routes.h"

namespace tacit::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Lists what it is told to do.
class Recorder : public Responder {
 public:
  void send(HttpResponse response) override {
    record(fmt::format("{} {}", response.status, response.body));
    ended_.set_value();
  }
  void open_stream(std::function<void()> /*heartbeat*/) override { record("open"); }
  void write(std::string events) override {
    if (!events.empty()) record(std::move(events));
  }
  void close_stream() override {
    record("close");
    ended_.set_value();
  }
  void on_disconnect(std::function<void()> /*callback*/) override {}
  void set_log_note(std::string /*note*/) override {}

  // Waits for the end of the answer.
  std::vector<std::string> deeds() {
    EXPECT_EQ(ended_.get_future().wait_for(60s), std::future_status::ready);
    const std::lock_guard lock(mutex_);
    return deeds_;
  }

 private:
  void record(std::string deed) {
    const std::lock_guard lock(mutex_);
    deeds_.push_back(std::move(deed));
  }

  std::mutex mutex_;
  std::vector<std::string> deeds_;
  std::promise<void> ended_;
};

// Aborts at the first moment that it can, and gives the abort time to overtake the job.
class HastyRecorder final : public Recorder {
 public:
  void on_abort(const std::function<void(const std::string&)>& callback) override {
    callback("no time");
    std::this_thread::sleep_for(50ms);
  }
};

Job completion_job(std::string_view body, const ServedModel& model) {
  const Json parsed = parse_json(body);
  return std::get<Job>(routes::completions(Field(parsed), model));
}

TEST_F(ApiTest, AnAbortThatComesAsAStreamOpensWaitsForItsHead) {
  generator.set_script({FakeGenerator::kPause});
  const ServedModel served = model();
  const auto recorder = std::make_shared<HastyRecorder>();
  const auto writer = std::make_shared<WorkQueue>(1);
  start_job(completion_job(R"({"prompt": "a", "stream": true})", served), served, recorder, writer);
  EXPECT_THAT(recorder->deeds(), ElementsAre("open", HasSubstr("no time"), "close"));
  writer->stop();
}

}  // namespace
}  // namespace tacit::test
