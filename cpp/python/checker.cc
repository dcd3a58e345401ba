#include "checker.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../check/detector.h"

namespace tirx_triton {
namespace {

namespace nb = nanobind;
using namespace check;

template <typename T>
using Array = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;
using Ids = Array<int64_t>;

void Require(bool condition, const char* message) {
  if (!condition) throw nb::value_error(message);
}

Threads ThreadsOf(const Knowledge& knowledge, const Ids& ids) {
  size_t count = ids.size();
  Require(count == 0 || (ids.data()[0] >= 0 && size_t(ids.data()[count - 1]) < knowledge.size()),
          "a thread is outside the wave");
  return {ids.data(), count};
}

// Binds a method whose first parameter is Threads.
template <typename Result, typename... Args>
auto OnThreads(Result (Knowledge::*method)(Threads, Args...)) {
  return [=](Knowledge& self, Ids ids, Args... args) {
    return (self.*method)(ThreadsOf(self, ids), args...);
  };
}

template <typename Result, typename... Args>
auto OnThreads(Result (Knowledge::*method)(Threads, Args...) const) {
  return [=](Knowledge& self, Ids ids, Args... args) {
    return (self.*method)(ThreadsOf(self, ids), args...);
  };
}

void BindClock(nb::module_& module) {
  nb::class_<Clock>(module, "Clock")
      .def(nb::init<>())
      .def_static("at",
                  [](Plane plane, Agent agent, Time time) {
                    return Clock({{Key(plane, agent), Key(plane, agent + 1), time}});
                  })
      .def("__or__", &Clock::Join)
      .def("moved", &Clock::Moved)
      .def("first_unknown", [](const Clock& self, const Clock& events) -> std::optional<Agent> {
        for (const Run& run : events.runs()) {
          uint64_t key = self.FirstBehind(run);
          if (key != run.end) return key % Key(1, 0);
        }
        return std::nullopt;
      });
}

void BindKnowledge(nb::module_& module) {
  nb::class_<Knowledge>(module, "Knowledge")
      .def("begin_wave", &Knowledge::BeginWave)
      .def_rw("has_relaxed_stores", &Knowledge::has_relaxed_stores)
      .def("tick", &Knowledge::Tick)
      .def("unaware", OnThreads(&Knowledge::Unaware))
      .def("now", OnThreads(&Knowledge::Now))
      .def("release", OnThreads(&Knowledge::Release))
      .def("release_fenced", OnThreads(&Knowledge::ReleaseFenced))
      .def("acquire", OnThreads(&Knowledge::Acquire))
      .def("observe", OnThreads(&Knowledge::Observe))
      .def("synchronise", OnThreads(&Knowledge::Synchronise))
      .def("copy", OnThreads(&Knowledge::Copy))
      .def("fence", OnThreads(&Knowledge::Fence))
      .def("complete",
           [](Knowledge& self, Ids ids, Plane plane, Array<Time> times) {
             Require(times.size() == ids.size(), "each thread needs a time");
             self.Complete(ThreadsOf(self, ids), plane, times.data());
           })
      .def("signal", [](Knowledge& self, Ids ids, Ids addresses, bool reads, bool writes,
                        bool acquires, bool releases, bool observes, int scope) {
        Require(addresses.size() == ids.size(), "each thread needs an address");
        self.Signal(ThreadsOf(self, ids), addresses.data(),
                    {reads, writes, acquires, releases, observes, scope});
      });
}

void Construct(Detector* self, const std::vector<std::tuple<int, bool, bool>>& planes,
               nb::callable rule, const std::vector<std::pair<int64_t, int64_t>>& quiet) {
  std::vector<PlaneSpec> specs;
  for (auto [width, current, published] : planes) specs.push_back({width, current, published});
  std::vector<QuietRange> ranges;
  for (auto [first, end] : quiet) ranges.push_back({first, end});
  auto call = [rule](int earlier, int later) {
    using Masks = std::pair<std::array<uint32_t, kDistances>, uint32_t>;
    auto [required, telling] = nb::cast<Masks>(rule(earlier, later));
    return Rule{required, telling};
  };
  new (self) Detector(std::move(specs), call, std::move(ranges));
}

size_t AddSite(Detector& self, uint16_t kind, int space, int role, int cost, bool remembered,
               bool needs_value, bool strong, bool late, uint32_t used, Ranges tensors) {
  return self.AddSite({kind,
                       Space(space),
                       Role(role),
                       Cost(cost),
                       remembered,
                       needs_value,
                       strong,
                       late,
                       used,
                       std::move(tensors),
                       {},
                       false,
                       {},
                       {},
                       {}});
}

Time Access(Detector& self, uint32_t site, Ids ids, Ids addresses, int64_t size,
            std::optional<Agent> stream, std::optional<Array<uint8_t>> values) {
  Require(ids.size() > 0 && addresses.size() % ids.size() == 0, "each thread needs its addresses");
  size_t columns = addresses.size() / ids.size();
  const Site& known = self.sites.at(site);
  Require(columns == 1 || (known.cost == kFree && known.used == 0 && known.tensors.empty()),
          "this site has one address for each thread");
  Require(!values || values->size() == addresses.size() * size, "each address needs a value");
  return self.Access(site, ThreadsOf(self.knowledge, ids), addresses.data(), columns, size, stream,
                     values ? values->data() : nullptr);
}

nb::list Conflicts(const Detector& self) {
  nb::list rows;
  for (const auto& [conflict, example] : self.conflicts) {
    rows.append(std::tuple_cat(
        conflict.tied(), std::tie(example.earlier, example.later, example.place, example.count)));
  }
  return rows;
}

void BindJournal(nb::module_& module) {
  nb::class_<Journal>(module, "Journal")
      .def(nb::init<>())
      .def("note", [](Journal& self, Ids addresses,
                      int64_t size) { self.Note(addresses.data(), addresses.size(), size); })
      .def("swap", &Journal::Swap)
      .def("changes", &Journal::Changes);
}

}  // namespace

void BindChecker(nb::module_& module) {
  using namespace nb::literals;
  BindClock(module);
  BindKnowledge(module);
  BindJournal(module);
  nb::class_<Detector>(module, "Detector")
      .def("__init__", Construct)
      .def_ro("knowledge", &Detector::knowledge)
      .def_ro("missed_reads", &Detector::missed_reads)
      .def("place",
           [](Detector& self, int space, int64_t base, int64_t bytes, int64_t stride) {
             Require(space > kGlobal && space < kSpaces && stride > 0, "this cannot be placed");
             self.Place(Space(space), base, bytes, stride);
           })
      .def("follow", &Detector::Follow)
      .def("add_site", AddSite, "kind"_a, "space"_a, "role"_a, "cost"_a, "remembered"_a,
           "needs_value"_a, "strong"_a, "late"_a, "used"_a, "tensors"_a)
      .def("access", Access, "site"_a, "ids"_a, "addresses"_a, "size"_a, "stream"_a.none(),
           "values"_a.none())
      .def("conflicts", Conflicts)
      .def("overlaps",
           [](const Detector& self) {
             nb::list rows;
             for (const auto& [sites, example] : self.overlaps) {
               rows.append(nb::make_tuple(sites.first, sites.second, example.earlier, example.later,
                                          example.place));
             }
             return rows;
           })
      .def("overrun",
           [](const Detector& self,
              size_t number) -> std::optional<std::tuple<Agent, int64_t, bool>> {
             const Site& site = self.sites.at(number);
             if (!site.outside) return std::nullopt;
             return std::tuple(site.outside->agent, site.outside->place, site.was_inside);
           })
      .def("written_ranges",
           [](const Detector& self) {
             std::vector<std::pair<int64_t, int64_t>> ranges;
             for (const QuietRange& range : self.quiet) {
               if (range.was_written) ranges.emplace_back(range.first, range.end);
             }
             return ranges;
           })
      .def("traffic",
           [](const Detector& self, size_t site) {
             const Traffic& traffic = self.sites.at(site).traffic;
             return std::tuple(traffic.requests, traffic.actual, traffic.ideal, traffic.bytes);
           })
      .def("unwritten", [](const Detector& self, size_t number) {
        const Site& site = self.sites.at(number);
        std::vector<std::pair<int64_t, uint16_t>> chunks(site.unwritten.begin(),
                                                         site.unwritten.end());
        return std::tuple(site.first_unwritten.agent, site.first_unwritten.place, chunks);
      });
}

}  // namespace tirx_triton
