#include "evals/tasks/class_scores.h"

#include <gmock/gmock.h>

namespace lapidary {
namespace {

TEST(ClassScoresTest, AveragesOverTheExpectedLabels) {
  using ::testing::DoubleEq;
  using ::testing::ElementsAre;
  using ::testing::FieldsAre;
  ClassScores scores;
  EXPECT_EQ(scores.macro_f1(), 0);
  for (const char* predicted : {"cat", "cat", "cat", "dog"}) scores.Add("cat", predicted);
  for (const char* predicted : {"dog", "made up"}) scores.Add("dog", predicted);
  for (const char* predicted : {"cat", "cat"}) scores.Add("owl", predicted);

  EXPECT_EQ(scores.accuracy(), 0.5);
  EXPECT_DOUBLE_EQ(scores.macro_f1(), (2.0 / 3 + 0.5 + 0) / 3);
  EXPECT_THAT(scores.Classes(),
              ElementsAre(FieldsAre("cat", 0.6, 0.75, DoubleEq(2.0 / 3), 4),
                          FieldsAre("dog", 0.5, 0.5, 0.5, 2), FieldsAre("owl", 0, 0, 0, 2)));
  EXPECT_THAT(scores.Confusions(),
              ElementsAre(FieldsAre("owl", "cat", 2), FieldsAre("cat", "dog", 1),
                          FieldsAre("dog", "made up", 1)));
}

}  // namespace
}  // namespace lapidary
