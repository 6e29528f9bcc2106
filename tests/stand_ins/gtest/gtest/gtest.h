#pragma once

#include <functional>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

// Stands in for GoogleTest, where it is not at hand. It has what the tests that run on a card use:
// parameterised tests, comparisons and traces.

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
namespace testing {

template <class T>
std::string PrintToString(const T& value) {
  std::ostringstream out;
  if constexpr (requires { out << value; }) {
    out << value;
  } else if constexpr (requires { std::begin(value); }) {
    int shown = 0;
    for (auto item = std::begin(value); item != std::end(value) && shown++ < 32; ++item) {
      out << PrintToString(*item) << ' ';
    }
  } else {
    out << '?';
  }
  return out.str();
}

struct Message {
  template <class T>
  Message& operator<<(const T& value) {
    text += PrintToString(value);
    return *this;
  }

  Message& operator<<(const Message& other) { return *this << other.text; }

  std::string text;
};

template <class T>
class TestWithParam {
 public:
  using ParamType = T;

  virtual ~TestWithParam() = default;
  virtual void SetUp() {}
  virtual void TestBody() = 0;

  static const T& GetParam() { return *current; }

  static inline const T* current = nullptr;
};

template <class T>
struct TestParamInfo {
  T param;
};

template <class T, class... Rest>
std::vector<T> Values(const T& first, const Rest&... rest) {
  return {first, rest...};
}

namespace internal {

struct Test {
  std::string name;
  std::function<void()> run;
};

// Suites are expanded in main(), once every file has added its tests.
std::vector<std::function<void(std::vector<Test>&)>>& instantiations();

template <class Suite>
std::vector<Test>& tests_of() {
  static std::vector<Test> tests;
  return tests;
}

bool skipped();

template <class Suite, class Case>
bool add_test(const char* name) {
  tests_of<Suite>().push_back({name, [] {
                                 Case test;
                                 TestWithParam<typename Suite::ParamType>& base = test;
                                 base.SetUp();
                                 if (!skipped()) base.TestBody();
                               }});
  return true;
}

template <class Suite, class T, class Namer>
bool instantiate(const std::string& suite, const std::vector<T>& values, Namer name_of) {
  instantiations().push_back([=](std::vector<Test>& all) {
    for (const Test& test : tests_of<Suite>()) {
      for (const T& value : values) {
        all.push_back({suite + "." + test.name + "/" + name_of(TestParamInfo<T>{value}), [=] {
                         Suite::current = &value;
                         test.run();
                       }});
      }
    }
  });
  return true;
}

// Assigning a message to one of these reports a failure, or a skip if there is no problem.
struct Report {
  // NOLINTNEXTLINE(misc-unconventional-assign-operator)
  void operator=(const Message& message) const;

  const char* file;
  int line;
  std::string problem;
};

struct Trace {
  explicit Trace(const Message& message);
  ~Trace();
};

// Empty if the relation holds.
template <class Relation, class A, class B>
std::string compare(Relation holds, const A& a, const B& b, const std::string& claim) {
  return holds(a, b) ? ""
                     : claim + ", but they are\n  " + PrintToString(a) + "\n  " + PrintToString(b);
}

}  // namespace internal
}  // namespace testing

#define TEST_P(suite, name)                                                                        \
  class suite##_##name : public suite {                                                            \
    void TestBody() override;                                                                      \
  };                                                                                               \
  const bool suite##_##name##_added = ::testing::internal::add_test<suite, suite##_##name>(#name); \
  void suite##_##name::TestBody()

#define INSTANTIATE_TEST_SUITE_P(prefix, suite, values, namer) \
  const bool prefix##_##suite##_added =                        \
      ::testing::internal::instantiate<suite>(#prefix "/" #suite, values, namer)

#define GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(suite) static_assert(sizeof(suite) > 0)

#define STAND_IN_JOIN(a, b) a##b
#define STAND_IN_NAME(line) STAND_IN_JOIN(trace_, line)
#define SCOPED_TRACE(message) \
  const ::testing::internal::Trace STAND_IN_NAME(__LINE__)(::testing::Message() << (message))

#define STAND_IN_REPORT(problem) \
  ::testing::internal::Report{__FILE__, __LINE__, problem} = ::testing::Message()
#define GTEST_SKIP() return STAND_IN_REPORT("")

#define STAND_IN_CHECK(relation, a, b, leave)                                                  \
  for (std::string problem_ = ::testing::internal::compare(std::relation<>(), a, b,            \
                                                           #a " should be " #relation " " #b); \
       !problem_.empty(); problem_.clear())                                                    \
  leave STAND_IN_REPORT(problem_)

#define EXPECT_EQ(a, b) STAND_IN_CHECK(equal_to, (a), (b), )
#define EXPECT_NE(a, b) STAND_IN_CHECK(not_equal_to, (a), (b), )
#define EXPECT_LT(a, b) STAND_IN_CHECK(less, (a), (b), )
#define EXPECT_LE(a, b) STAND_IN_CHECK(less_equal, (a), (b), )
#define EXPECT_GT(a, b) STAND_IN_CHECK(greater, (a), (b), )
#define EXPECT_GE(a, b) STAND_IN_CHECK(greater_equal, (a), (b), )
#define EXPECT_TRUE(a) EXPECT_EQ(static_cast<bool>(a), true)
#define EXPECT_FALSE(a) EXPECT_EQ(static_cast<bool>(a), false)
#define ASSERT_EQ(a, b) STAND_IN_CHECK(equal_to, (a), (b), return)
#define ASSERT_NE(a, b) STAND_IN_CHECK(not_equal_to, (a), (b), return)
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
