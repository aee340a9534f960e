#include "server/openapi.h"

#include <boost/json/parse.hpp>

#include "api/json/results.h"
#include "server/core/event_stream.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

// The parts that no route gives.
constexpr std::string_view kSkeleton = R"({
  "openapi": "3.1.0",
  "info": {
    "title": "Cloche",
    "version": "1",
    "description": "Runs untrusted code. What it did is a result; what Cloche could not do, an error.",
    "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"}
  },
  "security": [{"key": []}, {"password": []}, {"certificate": []}],
  "paths": {},
  "components": {
    "securitySchemes": {
      "key": {"type": "http", "scheme": "bearer"},
      "password": {"type": "http", "scheme": "basic", "description": "The key, with any user."},
      "certificate": {"type": "mutualTLS"}
    },
    "responses": {},
    "schemas": {}
  }
})";

struct Refusal {
  std::string_view status, name, description;
};

constexpr auto kRefusals = std::to_array<Refusal>({
    {"400", "Invalid", "A field is unknown, malformed or past its limit."},
    {"401", "Unauthenticated", "No known key, certificate or uid."},
    {"403", "Forbidden", "It may have come from a web page, or a package is not allowed."},
    {"404", "NotFound", "There is no such session, checkpoint, command or file."},
    {"408", "TooSlow", "The request stalled."},
    {"409", "Conflict", "A file error, a port that is in use, or a rollback during the call."},
    {"410", "Ended", "The session has ended."},
    {"413", "TooLarge", "The body is past max_request_mb."},
    {"422", "NoIsolation", "The host lacks a required isolation layer, or a package failed."},
    {"429", "Busy", "The queue is full, or the key has had its share. See Retry-After."},
    {"431", "HeadersTooLarge", "The headers are past 16 KiB."},
    {"500", "Failed", "The sandbox or the host failed. The code may have run."},
    {"503", "Unavailable", "The server is draining, or cannot start a sandbox."},
});

json::object response_of(std::string_view description, const Body& body, json::object& schemas) {
  json::object response{{"description", description}};
  response["content"].emplace_object()[body.type].emplace_object()["schema"] =
      body.schema.render(schemas);
  return response;
}

json::array parameters_of(const Route& route, json::object& schemas) {
  json::array parameters;
  const auto add = [&](std::string_view name, const char* place, const Schema& schema) {
    parameters.emplace_back(json::object{{"name", name},
                                         {"in", place},
                                         {"required", !schema.is_optional()},
                                         {"schema", schema.render(schemas)}});
  };
  for (const std::string_view segment : split(route.path, '/')) {
    if (!segment.starts_with('{')) continue;
    add(segment.substr(1, segment.size() - 2), "path",
        segment == "{number}" ? Schema::integer().at_least(1) : Schema::string());
  }
  for (const auto& [name, schema] : route.query) add(name, "query", schema);
  return parameters;
}

json::object responses_of(const Route& route, json::object& schemas) {
  json::object responses;
  json::object success = response_of("Success.", route.reply, schemas);
  if (route.may_stream) {
    const Schema line = Schema::one_of({progress_schema(), route.reply.schema, error_schema()});
    success["description"] =
        "The reply; or, with Accept: application/x-ndjson, a stream that ends with it.";
    success["content"].as_object()[http::kJsonLines].emplace_object()["schema"] =
        line.render(schemas);
  }
  responses["200"] = std::move(success);
  for (const auto& [status, name, description] : kRefusals) {
    if (route.auth != Auth::Open || status == "403" || status == "431")
      responses[status].emplace_object()["$ref"] = cat("#/components/responses/", name);
  }
  if (route.reply_may_be_503) responses["503"] = response_of("Not now.", route.reply, schemas);
  return responses;
}

json::object operation_of(const Route& route, json::object& schemas) {
  json::object operation{{"operationId", route.id}, {"summary", route.summary}};
  if (route.auth == Auth::Open) operation["security"].emplace_array();
  operation["parameters"] = parameters_of(route, schemas);
  if (route.request) {
    json::object body = response_of("", *route.request, schemas);
    body.erase("description");
    body["required"] = !route.request->schema.is_optional();
    operation["requestBody"] = std::move(body);
  }
  operation["responses"] = responses_of(route, schemas);
  return operation;
}

}  // namespace

json::object openapi_document(const Routes& routes) {
  json::object document = std::move(json::parse(kSkeleton).as_object());
  json::object& paths = document["paths"].as_object();
  json::object& components = document["components"].as_object();
  json::object& schemas = components["schemas"].as_object();
  for (const Route& route : routes) {
    json::object& methods = paths.emplace(route.path, json::object()).first->value().as_object();
    methods[lowercase(route.method)] = operation_of(route, schemas);
  }
  for (const auto& [status, name, description] : kRefusals)
    components["responses"].as_object()[name] = response_of(description, {error_schema()}, schemas);
  components["responses"].at("Busy").as_object()["headers"] =
      json::parse(R"({"Retry-After": {"schema": {"type": "integer"}}})");
  return document;
}

}  // namespace cloche::server
