// The JSON forms of tests and of judgements, each with its schema.
#pragma once

#include "api/json/reader.h"
#include "api/json/schema.h"
#include "api/judgement.h"
#include "api/specs.h"

namespace cloche {

std::vector<TestCase> tests_from(const Field& field);
Schema tests_schema();
Comparison comparison_from(const Field& field);
Schema comparison_schema();
// Turns a request for a run into one for a judgement.
void add_to_request(boost::json::object& request, const JudgeOptions& options);

boost::json::object to_json(const Judgement& judgement);
Schema judgement_schema();

}  // namespace cloche
