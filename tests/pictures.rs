//! Pictures that a program makes.

use serde_json::json;

use crate::home::Home;
use crate::scripted::{Scripted, calls, says};

#[test]
fn the_model_is_told_of_the_picture_that_a_silent_program_has_made() {
    let draws = calls("python", json!({ "code": "open('plot.png', 'wb').write(open('drawing', 'rb').read())" }));
    let (home, lab) = (Home::new(), Scripted::new([draws, says("There it is.")]));
    home.write("home/config.toml", &lab.table("lab"));
    image::RgbImage::new(40, 30).save_with_format(home.path("work/drawing"), image::ImageFormat::Png).unwrap();
    let held = home.json(&["ask", "--model", "@lab", "--approvals", "auto", "draw it"]).json;
    home.json(&["approvals", "allow", held["held"].as_str().unwrap()]).done();
    assert!(lab.sent().contains("It has made plot.png") && !lab.sent().contains("base64"));
}
