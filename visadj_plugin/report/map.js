// Coordinates are pixels of the finest tiles, which are zoom level 0. Text is inserted only through textContent.
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const convertToLatLng = ({ x, y }) => L.latLng(y, x);
const formatKilometres = (metres) =>
  `${(metres / 1000).toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })} km`;
const formatDuration = (seconds) =>
  seconds < 3600 ? `${Math.floor(seconds / 60)} min ${seconds % 60} s`
    : `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
const STATUSES = ["new", "missing", "matched"];
const CLICK_RADIUS_PX = 25;

const state = { threshold: 0, enabled: {}, deadEnds: [], routeEnds: [], route: null };
const passesThreshold = (fields, line) => fields.confidence[line] >= state.threshold;
const roads = new Lines(data.roads, (fields, line) =>
  passesThreshold(fields, line) && (!data.isDiff || state.enabled[fields.status[line]]));
const errorLayers = Object.entries(data.errors).map(([name, table]) => [name, new Lines(table, passesThreshold)]);
const getRoadColor = (line) => data.isDiff ? data.classColors[roads.fields.status[line]]
  : data.confidenceColors[Math.round(roads.fields.confidence[line] * (data.confidenceColors.length - 1))];

// Returns the vertex indices of the dead ends. Hiding a road can turn its neighbor into one.
function findDeadEnds(visibleLines) {
  const { u, v } = roads.fields, degrees = new Uint32Array(data.isAtBorder.length), vertices = [];
  for (const line of visibleLines) for (const node of [u[line], v[line]]) degrees[node]++;
  for (const line of visibleLines) {
    const ends = [[u[line], roads.offsets[line]], [v[line], roads.offsets[line + 1] - 1]];
    for (const [node, vertex] of ends) if (degrees[node] === 1 && !data.isAtBorder[node]) vertices.push(vertex);
  }
  return vertices;
}

function drawTile(canvas, { x, y, z }) {
  const screenPixel = 2 ** -z, size = data.tileSize * screenPixel, margin = 8 * screenPixel;
  const box = [x * size - margin, y * size - margin, (x + 1) * size + margin, (y + 1) * size + margin];
  const context = canvas.getContext("2d"), scale = canvas.width / size;
  context.reset();
  context.setTransform(scale, 0, 0, scale, -x * canvas.width, -y * canvas.width);
  context.lineCap = context.lineJoin = "round";
  // At low zoom levels, lines and markers are thinner so that they do not overlap.
  const width = screenPixel * Math.min(3, Math.max(0.6, 8 / (screenPixel * data.metresPerPixel)));
  if (state.enabled.roads) {
    if (width > 2 * screenPixel) roads.drawLines(context, box, width + 1.5 * screenPixel, () => "#000");
    roads.drawLines(context, box, width, getRoadColor);
  }
  for (const [name, lines] of errorLayers) {
    if (state.enabled[name]) lines.drawLines(context, box, width, () => data.classColors[name]);
  }
  Object.assign(context, { fillStyle: "#fff", strokeStyle: "#000", lineWidth: width / 2 });
  for (const i of state.enabled.dead ? state.deadEnds : []) {
    if (roads.x[i] < box[0] || roads.y[i] < box[1] || roads.x[i] > box[2] || roads.y[i] > box[3]) continue;
    context.beginPath();
    context.arc(roads.x[i], roads.y[i], 1.5 * width, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }
}

function computeDataBounds() {
  const bounds = L.latLngBounds([]);
  for (const { boxes } of [roads, ...errorLayers.map(([, lines]) => lines)]) {
    for (let i = 0; i < boxes.length; i += 2) bounds.extend([boxes[i + 1], boxes[i]]);
  }
  return bounds;
}

const gridBounds = L.latLngBounds([0, 0], [data.height, data.width]), dataBounds = computeDataBounds();
const zoomRange = { minZoom: -data.levelCount - 1, maxZoom: 4 };
const crs = L.extend({}, L.CRS.Simple, {
  transformation: L.transformation(1, 0, 1, 0),
  distance: (a, b) => L.CRS.Simple.distance(a, b) * data.metresPerPixel,
});
const map = L.map("map", {
  crs, ...zoomRange, zoomSnap: 0.25, maxBounds: gridBounds.pad(2), fadeAnimation: false, doubleClickZoom: false,
});
map.fitBounds(dataBounds.isValid() ? dataBounds : gridBounds, {
  paddingTopLeft: [20, 20], paddingBottomRight: [innerWidth > 800 ? 310 : 20, 20], maxZoom: 2,
});
L.control.scale({ imperial: false }).addTo(map);

const emptyTileUrl = document.createElement("canvas").toDataURL();
const imagery = L.tileLayer("", {
  ...zoomRange, tileSize: data.tileSize, minNativeZoom: 1 - data.levelCount, maxNativeZoom: 0,
});
imagery.getTileUrl = ({ x, y, z }) => {
  const jpeg = data.tiles[`${-z}/${x}/${y}`];
  return jpeg ? `data:image/jpeg;base64,${jpeg}` : emptyTileUrl;
};

const cellsByCanvas = new Map();
const roadLayer = L.gridLayer({ ...zoomRange, tileSize: data.tileSize, pane: "overlayPane", keepBuffer: 0 });
roadLayer.createTile = (cell) => {
  const canvas = document.createElement("canvas");
  canvas.width = canvas.height = Math.round(data.tileSize * devicePixelRatio);
  cellsByCanvas.set(canvas, cell);
  drawTile(canvas, cell);
  return canvas;
};
roadLayer.on("tileunload", ({ tile }) => cellsByCanvas.delete(tile));
const routeLayer = L.layerGroup().addTo(map);

function fillTable(id, rows) {
  getElement(id).replaceChildren();
  for (const cells of rows) {
    const row = getElement(id).insertRow();
    for (const text of cells) row.insertCell().textContent = text;
  }
}

function updateRoute() {
  const [origin, destination] = state.routeEnds, style = { pane: "markerPane", interactive: false };
  routeLayer.clearLayers();
  state.route = destination ? findRoute(roads, data.directions, origin, destination, getElement("weight").value) : null;
  let text = destination ? "No route connects these points." : `Click a road to set the ${origin ? "end" : "start"}.`;
  if (state.route) {
    const sumField = (name) =>
      state.route.reduce((sum, { line, from, to }) => sum + Math.abs(to - from) * roads.fields[name][line], 0);
    const points = [origin.point, ...state.route.flatMap((leg) => listLegVertices(roads, leg)), destination.point];
    for (const [color, weight] of [["#000", 8], ["#ff9100", 5]]) {
      L.polyline(points.map(convertToLatLng), { ...style, color, weight }).addTo(routeLayer);
    }
    text = `${formatKilometres(sumField("length_m"))}, about ${formatDuration(Math.round(sumField("travel_time_s")))}`;
  }
  for (const { point } of state.routeEnds) {
    const marker = { ...style, radius: 7, color: "#000", weight: 2, fillColor: "#ff9100", fillOpacity: 1 };
    L.circleMarker(convertToLatLng(point), marker).addTo(routeLayer);
  }
  getElement("route").textContent = text;
}

function updateLayers() {
  state.threshold = getElement("threshold").valueAsNumber;
  for (const input of document.querySelectorAll("[id^=show-]")) state.enabled[input.id.slice(5)] = input.checked;
  const visibleLines = roads.findVisible(), count = visibleLines.length;
  state.deadEnds = findDeadEnds(visibleLines);
  getElement("threshold-value").textContent = state.threshold.toFixed(2);
  getElement("totals").textContent =
    `${count.toLocaleString("en")} road${count === 1 ? "" : "s"}, ${formatKilometres(roads.sumLengths(visibleLines))}`;
  getElement("dead-count").textContent = state.deadEnds.length.toLocaleString("en");
  for (const [name, lines] of errorLayers) {
    getElement(`${name}-length`).textContent = formatKilometres(lines.sumLengths(lines.findVisible()));
  }
  for (const status of data.isDiff ? STATUSES : []) {
    const lines = visibleLines.filter((line) => roads.fields.status[line] === status);
    getElement(`${status}-length`).textContent = formatKilometres(roads.sumLengths(lines));
  }
  if (state.enabled.imagery) imagery.addTo(map);
  else imagery.remove();
  cellsByCanvas.forEach((cell, canvas) => drawTile(canvas, cell));
  updateRoute();
}

// Interpolates the coordinate grid bilinearly, and extrapolates beyond it.
function formatCoordinates({ lng: x, lat: y }) {
  const size = Math.sqrt(data.coordinateGrid.length);
  const [[column, s], [row, t]] = [x / data.width, y / data.height].map((fraction) => {
    const index = Math.min(Math.max(Math.floor(fraction * (size - 1)), 0), size - 2);
    return [index, fraction * (size - 1) - index];
  });
  const [a, b, c, d] = [0, 1, size, size + 1].map((offset) => data.coordinateGrid[row * size + column + offset]);
  const [east, north] = [0, 1].map((i) => (a[i] * (1 - s) + b[i] * s) * (1 - t) + (c[i] * (1 - s) + d[i] * s) * t);
  if (!data.isGeographic) return `x ${east.toFixed(1)}, y ${north.toFixed(1)}`;
  return `lat ${north.toFixed(6)}, lon ${L.Util.wrapNum(east, [-180, 180], true).toFixed(6)}`;
}

function downloadRoads() {
  const features = roads.findVisible().map((line) => ({
    type: "Feature",
    properties: Object.fromEntries(roads.listProperties(line)),
    geometry: { type: "LineString", coordinates: data.coordinates.slice(roads.offsets[line], roads.offsets[line + 1]) },
  }));
  const members = data.isGeographic ? {} : { coordinate_space: data.coordinateSpace };
  const text = JSON.stringify({ type: "FeatureCollection", ...members, features });
  const href = URL.createObjectURL(new Blob([text], { type: "application/geo+json" }));
  Object.assign(document.createElement("a"), { href, download: "roads.geojson" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

map.on("click", ({ latlng }) => {
  const position = roads.findNearest(L.point(latlng.lng, latlng.lat), CLICK_RADIUS_PX * 2 ** -map.getZoom());
  state.routeEnds = position === null ? [] : state.routeEnds.length === 1 ? [state.routeEnds[0], position] : [position];
  const properties = position === null ? [] : roads.listProperties(position.line);
  fillTable("properties", properties.filter(([name, value]) => value !== null && name !== "u" && name !== "v"));
  updateRoute();
});
map.on("mousemove click", ({ latlng }) => { getElement("coordinates").textContent = formatCoordinates(latlng); });

document.title = getElement("title").textContent = data.title;
getElement("subtitle").textContent = data.subtitle;
getElement("coordinates").textContent = formatCoordinates(map.getCenter());
for (const id of ["ramp", "roads-key"]) getElement(id).style.background = `linear-gradient(90deg, ${data.confidenceColors})`;
for (const [name, color] of Object.entries(data.classColors)) getElement(`${name}-key`).style.background = color;
getElement("truth").hidden = errorLayers.length === 0;
getElement("diff").hidden = !data.isDiff;
getElement("ramp").hidden = getElement("roads-option").hidden = data.isDiff;
getElement("imagery-option").hidden = Object.keys(data.tiles).length === 0;
getElement("show-dead").checked = !data.isDiff;
getElement("truth-note").textContent = data.truthNote;
fillTable("scores", Object.entries(data.scores).map(([name, value]) => [name, value.toFixed(3)]));
getElement("panel").addEventListener("input", updateLayers);
getElement("download").addEventListener("click", downloadRoads);
updateLayers();
roadLayer.addTo(map);
