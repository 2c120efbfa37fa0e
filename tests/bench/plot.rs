//! The plots of `docs/performance.md`.

use std::path::Path;

use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

const COLOURS: [RGBColor; 3] = [RGBColor(213, 94, 0), RGBColor(0, 114, 178), RGBColor(0, 158, 115)];

/// Each point has its rows, and the milliseconds of Hadoop, the round trip and the engine.
pub fn rank(file: &Path, points: &[(f64, [f64; 3])]) {
    let names = [
        "Hadoop 3.5.0: two sorts in process",
        "schedpolicy: Rank over loopback",
        "schedpolicy: the engine alone",
    ];
    let (x, y) =
        (("rows", (100.0..1e6).log_scale()), ("milliseconds", (0.001..10_000.0).log_scale()));
    draw(file, "Both orderings of random rows", x, y, names, points);
}

/// By percent of load, what BestFit, FGD and `Plan` have allocated.
pub fn packing(file: &Path, curves: &[Vec<f64>; 3]) {
    let point = |load: usize| (load as f64, curves.each_ref().map(|curve| curve[load]));
    let points: Vec<_> = (80..=130).step_by(2).map(point).collect();
    let (x, y) =
        (("GPUs asked for, % of the cluster", 80.0..130.0), ("GPUs allocated, %", 76.0..98.0));
    draw(
        file,
        "Mean of five openb pod lists",
        x,
        y,
        ["BestFit", "FGD", "schedpolicy: Plan"],
        &points,
    );
}

fn draw<Axis: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>>(
    file: &Path,
    title: &str,
    (x_name, x): (&str, Axis),
    (y_name, y): (&str, Axis),
    names: [&str; 3],
    points: &[(f64, [f64; 3])],
) {
    let area = SVGBackend::new(file, (720, 420)).into_drawing_area();
    area.fill(&WHITE).unwrap();
    let mut chart = ChartBuilder::on(&area)
        .caption(title, ("sans-serif", 20))
        .margin(20)
        .margin_right(40)
        .x_label_area_size(45)
        .y_label_area_size(65)
        .build_cartesian_2d(x, y)
        .unwrap();
    let label = |value: &f64| format!("{}", (value * 1000.0).round() / 1000.0);
    (chart.configure_mesh().x_desc(x_name).y_desc(y_name).max_light_lines(0))
        .label_style(("sans-serif", 15))
        .x_label_formatter(&label)
        .y_label_formatter(&label)
        .draw()
        .unwrap();
    for (index, (name, colour)) in names.into_iter().zip(COLOURS).enumerate() {
        let line = points.iter().map(|(x, values)| (*x, values[index]));
        let line = LineSeries::new(line, colour.filled().stroke_width(2));
        let legend = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2));
        chart.draw_series(line.point_size(3)).unwrap().label(name).legend(legend);
    }
    (chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft))
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()
        .unwrap();
}
