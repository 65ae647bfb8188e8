"use strict";
// A city has too many roads for one Leaflet object each, so they are stored in arrays and drawn on canvas tiles.
class Lines {
  constructor({ x, y, offsets, fields }, isVisible) {
    Object.assign(this, { x, y, offsets, fields, isVisible, count: offsets.length - 1 });
    this.boxes = new Float32Array(4 * this.count);
    for (let line = 0; line < this.count; line++) {
      const box = [Infinity, Infinity, -Infinity, -Infinity];
      for (let i = offsets[line]; i < offsets[line + 1]; i++) {
        box[0] = Math.min(box[0], x[i]);
        box[1] = Math.min(box[1], y[i]);
        box[2] = Math.max(box[2], x[i]);
        box[3] = Math.max(box[3], y[i]);
      }
      this.boxes.set(box, 4 * line);
    }
  }

  // Returns the indices of the visible lines whose bounding box intersects the given one.
  findVisible(x0 = -Infinity, y0 = -Infinity, x1 = Infinity, y1 = Infinity) {
    const indices = [], boxes = this.boxes;
    for (let line = 0, i = 0; line < this.count; line++, i += 4) {
      const intersects = boxes[i] <= x1 && boxes[i + 1] <= y1 && boxes[i + 2] >= x0 && boxes[i + 3] >= y0;
      if (intersects && this.isVisible(this.fields, line)) indices.push(line);
    }
    return indices;
  }

  sumLengths(indices) {
    return indices.reduce((sum, line) => sum + this.fields.length_m[line], 0);
  }

  getVertex(index) {
    return L.point(this.x[index], this.y[index]);
  }

  listProperties(line) {
    return Object.entries(this.fields).map(([name, values]) => [name, values[line]]);
  }

  // Returns the distance of each vertex from the start of the line, as a fraction of the line's length.
  computeFractions(line) {
    const distances = [0];
    for (let i = this.offsets[line] + 1; i < this.offsets[line + 1]; i++) {
      distances.push(distances.at(-1) + this.getVertex(i).distanceTo(this.getVertex(i - 1)));
    }
    return distances.map((distance) => distance / (distances.at(-1) || 1));
  }

  drawLines(context, box, width, getColor) {
    context.lineWidth = width;
    for (const line of this.findVisible(...box)) {
      context.strokeStyle = getColor(line);
      context.beginPath();
      for (let i = this.offsets[line]; i < this.offsets[line + 1]; i++) context.lineTo(this.x[i], this.y[i]);
      context.stroke();
    }
  }

  // Returns the nearest position {line, fraction, point} on a visible line within `radius`, or null.
  findNearest(query, radius) {
    let nearest = null;
    for (const line of this.findVisible(query.x - radius, query.y - radius, query.x + radius, query.y + radius)) {
      for (let i = this.offsets[line] + 1; i < this.offsets[line + 1]; i++) {
        const point = L.LineUtil.closestPointOnSegment(query, this.getVertex(i - 1), this.getVertex(i));
        if (point.distanceTo(query) < radius) [nearest, radius] = [{ line, point, vertex: i }, point.distanceTo(query)];
      }
    }
    if (nearest === null) return null;
    const { line, point, vertex } = nearest, start = this.getVertex(vertex - 1);
    const [low, high] = this.computeFractions(line).slice(vertex - 1 - this.offsets[line]);
    const t = point.distanceTo(start) / (this.getVertex(vertex).distanceTo(start) || 1);
    return { line, point, fraction: low + t * (high - low) };
  }
}
