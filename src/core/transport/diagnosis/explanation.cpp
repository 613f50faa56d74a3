#include "core/transport/diagnosis/explanation.hpp"

#include "core/errors/catalogue.hpp"

namespace softhca::transport {

void write_explanation(const Cause& cause, std::uint8_t* payload) {
  store_be32(payload, cause.number());
  for (std::size_t i = 0; i < cause.words().size(); ++i) {
    store_be64(payload + 4 + 8 * i, cause.words()[i]);
  }
}

std::optional<Cause> parse_explanation(Bytes payload) {
  if (payload.size() < kExplanationSize) return std::nullopt;
  const std::uint32_t number = load_be32(payload.data());
  if (find_in_catalogue(number) == nullptr) return std::nullopt;
  Cause::Words words;
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = load_be64(&payload[4 + 8 * i]);
  return Cause{number, words};
}

}  // namespace softhca::transport
