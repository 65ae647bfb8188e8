class MinHeap {
  items = [];

  pushItem(item) {
    const items = this.items;
    let index = items.length;
    for (; index > 0 && items[(index - 1) >> 1].cost > item.cost; index = (index - 1) >> 1) {
      items[index] = items[(index - 1) >> 1];
    }
    items[index] = item;
  }

  popItem() {
    const items = this.items, top = items[0], last = items.pop();
    let index = 0;
    for (let child = 1; child < items.length; index = child, child = 2 * child + 1) {
      if (items[child + 1]?.cost < items[child].cost) child++;
      if (items[child].cost >= last.cost) break;
      items[index] = items[child];
    }
    if (items.length) items[index] = last;
    return top;
  }
}

// Runs Dijkstra's algorithm over the visible roads, with the field `weight` as the cost. `directions` is 1 or -1 for
// a one-way road. Returns the legs {line, from, to} between two positions, in fractions of each line, or null.
function findRoute(roads, directions, origin, destination, weight) {
  const { u, v, [weight]: costs } = roads.fields;
  const adjacency = new Map();
  const addLeg = (source, target, line, from, to) => {
    if ((to - from) * directions[line] < 0) return;
    if (!adjacency.has(source)) adjacency.set(source, []);
    adjacency.get(source).push({ target, line, from, to });
  };
  for (const line of roads.findVisible()) {
    const stops = [[u[line], 0], [v[line], 1]];
    if (line === origin.line) stops.push(["origin", origin.fraction]);
    if (line === destination.line) stops.push(["destination", destination.fraction]);
    for (const [source, from] of stops) for (const [target, to] of stops) addLeg(source, target, line, from, to);
  }
  const heap = new MinHeap(), visited = new Set();
  heap.pushItem({ cost: 0, node: "origin" });
  while (heap.items.length) {
    let state = heap.popItem();
    if (state.node === "destination") {
      const legs = [];
      for (; state.leg; state = state.previous) legs.push(state.leg);
      return legs.reverse();
    }
    if (visited.has(state.node)) continue;
    visited.add(state.node);
    for (const leg of adjacency.get(state.node) ?? []) {
      const cost = state.cost + Math.abs(leg.to - leg.from) * costs[leg.line];
      if (!visited.has(leg.target)) heap.pushItem({ cost, node: leg.target, leg, previous: state });
    }
  }
  return null;
}

function listLegVertices(roads, { line, from, to }) {
  const vertices = roads.computeFractions(line).flatMap((fraction, i) =>
    fraction >= Math.min(from, to) && fraction <= Math.max(from, to) ? [roads.getVertex(roads.offsets[line] + i)] : []);
  return from <= to ? vertices : vertices.reverse();
}
