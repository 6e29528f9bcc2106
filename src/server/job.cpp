#include "server/job.h"

#include <nlohmann/json.hpp>

#include <exception>
#include <mutex>
#include <utility>

#include "engine/stopwatch.h"

namespace tacit {
namespace {

// Carries the parts of a job's replies from the engine's thread to the writer's, and answers there.
class RunningJob : public std::enable_shared_from_this<RunningJob> {
 public:
  RunningJob(Job job, Generator& generator, std::shared_ptr<Responder> responder,
             std::shared_ptr<WorkQueue> writer)
      : job_(std::move(job)),
        generator_(generator),
        responder_(std::move(responder)),
        writer_(std::move(writer)),
        replies_(job_.choices.size()),
        begun_(job_.choices.size()),
        unfinished_(job_.choices.size()),
        usage_{.prompt_tokens = job_.prompt_tokens} {}

  void start(const Tokenizer& tokenizer) {
    std::vector<Submission> submissions;
    for (ReplyRequest& choice : job_.choices) {
      auto deliver = std::bind_front(&RunningJob::receive, shared_from_this(), submissions.size());
      submissions.push_back(make_submission(std::move(choice), tokenizer, std::move(deliver)));
    }
    requests_ = generator_.submit_together(std::move(submissions));
    responder_->set_log_note(fmt::format("{}, {} prompt tokens", job_.id, usage_.prompt_tokens));
    responder_->on_disconnect([self = shared_from_this()] { self->cancel(); });
    responder_->on_abort(std::bind_front(&RunningJob::schedule_abort, shared_from_this()));
    if (job_.stream) {
      std::string first_events = job_.format->stream_start();
      responder_->open_stream(std::bind_front(&RunningJob::schedule_heartbeat, shared_from_this()));
      responder_->write(std::move(first_events));
    }
    schedule_write();
  }

 private:
  struct Part {
    size_t choice;
    Reply reply;
  };

  // On the engine's thread. Unless there is a stream to feed, the writer sleeps until a reply ends.
  void receive(size_t choice, Reply part) {
    const bool urgent = job_.stream || part.end;
    {
      const std::lock_guard lock(mutex_);
      if (!first_token_seconds_ && !part.tokens.empty()) first_token_seconds_ = age_.seconds();
      inbox_.push_back({choice, std::move(part)});
      if (!urgent || std::exchange(write_scheduled_, true)) return;
    }
    schedule_write();
  }

  void schedule_write() {
    writer_->post([self = shared_from_this()] {
      try {
        self->write(self->take_inbox());
      } catch (const std::exception& error) {
        self->abort({500, error.what(), "generation_failed"});
      }
    });
  }

  void schedule_abort(const std::string& cause) {
    writer_->post([self = shared_from_this(), cause] {
      if (!self->answered_) self->abort({503, cause, kShuttingDown});
    });
  }

  void schedule_heartbeat() {
    writer_->post([self = shared_from_this()] {
      if (!self->answered_) self->responder_->write(self->job_.format->stream_heartbeat());
    });
  }

  std::vector<Part> take_inbox() {
    const std::lock_guard lock(mutex_);
    write_scheduled_ = false;
    return std::exchange(inbox_, {});
  }

  void write(std::vector<Part> parts) {
    if (answered_) return;
    for (auto& [choice, part] : parts) {
      if (part.end == ReplyEnd::kFailure) return abort({500, part.failure, "generation_failed"});
      if (part.end) --unfinished_;
      // A prompt's later choices find it cached because its first has just read it.
      if (choice % job_.choices_per_prompt == 0) usage_.cached_tokens += part.cached_tokens;
      usage_.completion_tokens += std::ssize(part.tokens);
      usage_.reasoning_tokens += part.reasoning_tokens;
      if (job_.stream) {
        responder_->write(job_.format->stream_part(choice, part, !begun_[choice]));
        begun_[choice] = true;
      } else {
        replies_[choice].append(std::move(part));
      }
    }
    if (unfinished_ == 0) finish();
  }

  std::string log_note() {
    std::string note =
        fmt::format("{}, {} prompt tokens, {} cached, {} generated", job_.id, usage_.prompt_tokens,
                    usage_.cached_tokens, usage_.completion_tokens);
    const std::lock_guard lock(mutex_);
    if (!first_token_seconds_) return note;
    note += fmt::format(", the first after {:.3f} s", *first_token_seconds_);
    if (usage_.completion_tokens < 2) return note;
    const double seconds = age_.seconds() - *first_token_seconds_;
    return note + fmt::format(", then {:.1f} a second", (usage_.completion_tokens - 1) / seconds);
  }

  void finish() {
    responder_->set_log_note(log_note());
    if (job_.stream) {
      responder_->write(job_.format->stream_end(usage_));
      responder_->close_stream();
    } else {
      responder_->send(job_.format->response(replies_, usage_));
    }
    answered_ = true;
  }

  void abort(const ApiError& error) {
    answered_ = true;
    cancel();
    // The message stays out of the log, since it may quote the request or the reply.
    responder_->set_log_note(fmt::format("{}, {}", log_note(), error.code));
    if (job_.stream) {
      responder_->write(job_.format->stream_error(error));
      responder_->close_stream();
    } else {
      responder_->send(job_.format->error(error));
    }
  }

  void cancel() {
    for (const RequestId request : requests_) generator_.cancel(request);
  }

  // Constant once start() returns.
  Job job_;
  Generator& generator_;
  std::shared_ptr<Responder> responder_;
  std::shared_ptr<WorkQueue> writer_;
  std::vector<RequestId> requests_;
  Stopwatch age_;

  std::mutex mutex_;
  std::vector<Part> inbox_;
  std::optional<double> first_token_seconds_;
  bool write_scheduled_ = true;  // the first write is left to start(), which opens the stream

  // The writer's own.
  std::vector<Reply> replies_;
  std::vector<bool> begun_;
  size_t unfinished_;
  Usage usage_;
  bool answered_ = false;
};

using Compile = std::shared_ptr<const Grammar> (GrammarCompiler::*)(const GrammarSpec&) const;

std::shared_ptr<const Grammar> compile_with(Compile compile, const GrammarSpec& grammar,
                                            const ServedModel& model) {
  try {
    return std::invoke(compile, model.grammars, grammar);
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "unsupported_value");
  }
}

}  // namespace

std::shared_ptr<const Grammar> compile_if_quick(const GrammarSpec& grammar,
                                                const ServedModel& model) {
  return compile_with(&GrammarCompiler::compile_if_quick, grammar, model);
}

std::string typed_event(const Json& data) {
  return fmt::format("event: {}\ndata: {}\n\n", data["type"].get<std::string>(), json_text(data));
}

void start_job(Job job, const ServedModel& model, std::shared_ptr<Responder> responder,
               std::shared_ptr<WorkQueue> writer) {
  if (job.slow_grammar) {
    const auto grammar = compile_with(&GrammarCompiler::compile, *job.slow_grammar, model);
    for (ReplyRequest& choice : job.choices) choice.generation.grammar = grammar;
  }
  std::make_shared<RunningJob>(std::move(job), model.generator, std::move(responder),
                               std::move(writer))
      ->start(model.tokenizer);
}

}  // namespace tacit
