#pragma once

#include "backend/cpu/attention.h"
#include "backend/cpu/products.h"

namespace tacit::cpu {

// MLA in its absorbed form: queries move into the latent space, all heads attend over the cached
// rows as they are, and the results move out of it.
class AbsorbedAttention {
 public:
  AbsorbedAttention(Products& products, Attention& attention)
      : products_(products), attention_(attention) {}

  void run(const Step& step, Rows queries, const LatentAttention& latent, Rows out);

 private:
  Products& products_;
  Attention& attention_;
  Buffer absorbed_;
  Buffer attended_;
};

}  // namespace tacit::cpu
