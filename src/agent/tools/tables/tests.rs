use serde_json::json;

use crate::agent::tools::tests::call;
use crate::testing::{Folder, assert_has, failure};

fn sql(text: &str, query: &str) -> anyhow::Result<String> {
    call(&Folder::new(&[("table.csv", text)]), "sql", json!({ "query": query }))
}

/// The value of a query, without the notes after it.
fn value(text: &str, query: &str) -> String {
    let result = sql(text, &format!("SELECT ({query}) AS it")).unwrap();
    result.lines().next().unwrap().trim_start_matches("it is ").trim_end_matches('.').to_owned()
}

#[test]
fn a_table_gives_the_same_total_however_it_was_exported() {
    for text in [
        "town,mm\nOslo,1200.5\nBergen,7\noslo,3\n",
        "\u{feff}\"town\",\"mm\"\r\n\"Oslo\",\"1,200.50\"\r\nBergen,7\r\nOslo,3\r\n,\r\nTotal,1210.5\r\n",
        "sep=;\ntown;mm;\nOslo;1.200,5;\nBergen;7;\nOslo;3;\n",
        "town\tmm\nOslo\t$1200.5\nBergen\t7\nOslo\t3",
        "town;mm\nOslo;1 200,50 €\nBergen;7 €\nOslo;3 €\nSumme;1210,5\nAlle Angaben ohne Gewähr;\n",
        "Rain report\ntown,mm\nOslo,1200.5\nBergen,7\nOslo,3\n,1210.5\n",
        "```csv\ntown,mm\nOslo,１２００．５\nBergen,7\nOslo,3\n```\n",
        "Rain, by town\ntown,mm\nOslo,1200.5元\nOslo,3元\n小计,1203.5元\nBergen,7元\n合计,1210.5元\n",
        "Report,,\n,,\ntown,mm,note\nOslo,1200.5,\"wet,\nvery\"\nBergen,7,\nOslo,3,\n",
    ] {
        let sums =
            ["", " WHERE town = 'Oslo'"].map(|filter| value(text, &format!("SELECT SUM(mm) FROM table.csv{filter}")));
        assert_eq!(sums, ["1210.5", "1203.5"], "{text}");
    }
}

#[test]
fn a_mark_is_read_as_the_column_shows_it_or_the_doubt_is_named() {
    let total = |text: &str| sql(text, "SELECT SUM(n) FROM table").unwrap();
    assert_eq!(total("a;n\nx;1,200\ny;2,500.50\n"), "SUM(n) is 3700.5.");
    assert_eq!(total("a\tn\nx\t0,125\ny\t1,500\n"), "SUM(n) is 1.625.");
    assert_eq!(total("a,n\nx,(5)\ny,−2\nz,\"1,23,456\"\n"), "SUM(n) is 123449.");
    assert_has(&total("a;n\nx;1.200\ny;950\n"), "SUM(n) is 2150.\nn has 1.200, which is read as 1200, though");
    assert_has(&total("a,n\nx,5 kg\ny,7 kg\nz,300 g\n"), "is 12.\n1 cell of n could not be read, such as \"300 g\"");
}

#[test]
fn a_row_that_happens_to_be_a_sum_is_counted() {
    assert_eq!(value("who,n\nAl,10\nBo,20\nCy,30\n", "SELECT SUM(n) FROM table"), "60");
    assert_eq!(value("firm,n\nShell,4\nTotal,9\nBP,1\n", "SELECT SUM(n) FROM table"), "14");
}

#[test]
fn dates_and_numbers_are_compared_as_such_however_the_file_or_the_query_writes_them() {
    let (us, european) =
        ("day,n\n9/28/2025,1\n10/2/2025,2\n1/15/2026,4\n", "day;n\n08.09.2025;1\n02.10.2025;2\n05.01.2026;4\n");
    let spelled = "day,n\n28 September 2025,1\n\"Oct 2, 2025\",2\n2026年1月15日,4\n";
    for text in [us, european, spelled] {
        assert_eq!(value(text, "SELECT SUM(n) FROM table WHERE day >= '2025-10-01'"), "6", "{text}");
        assert_eq!(value(text, "SELECT SUM(n) FROM table WHERE strftime('%m', day) = '10'"), "2");
    }
    assert_eq!(value(us, "SELECT SUM(n) FROM table WHERE day BETWEEN '9/30/2025' AND '12/1/2025'"), "2");
    assert_eq!(value("a,n\nx,900\ny,\"1,200\"\n", "SELECT a FROM table WHERE n > '1,000'"), "y");
    assert_has(
        &failure(sql("day,n\n1/2/2025,1\n", "SELECT n FROM table WHERE day > '2025-01-15'")),
        "day or the month first",
    );
    assert_eq!(value("code,n\n007,1\n012,2\n", "SELECT code FROM table WHERE n = 1"), "007");
}

#[test]
fn names_are_taken_as_the_file_has_them_and_a_miss_says_what_there_is() {
    let text = "Order,Home team,Share (%)\n1,Östers IF,4\n2,AIK,6\n";
    assert_eq!(
        value(text, "SELECT \"Share (%)\" FROM 'table.csv' WHERE `Home team` = \"aik\" ORDER BY table.Order"),
        "6"
    );
    assert_has(
        &failure(sql(text, "SELECT \"team\" FROM table")),
        "table (Order_ REAL, Home_team TEXT, Share_pct REAL); -- 2 rows",
    );
    assert_has(&failure(sql(text, "SELECT * FROM games")), "The tables are table.csv");
    assert_has(
        &sql(text, "SELECT COUNT(*) FROM table WHERE Home_team = 'Östers'").unwrap(),
        "The nearest are 'Östers IF'",
    );
    assert_has(&failure(sql(text, "SELECT SUM(Home_team) FROM table")), "holds no numbers");
    assert_has(
        &failure(sql("a,n\nDoe, Jo,1\nx,2\ny,3\n", "SELECT * FROM table")),
        "line 2 of table.csv has more cells",
    );
}

#[test]
fn a_query_changes_nothing_reaches_no_other_file_and_can_be_stopped() {
    for query in
        ["DELETE FROM table", "ATTACH 'x.db' AS x", "WITH a AS (SELECT 1) DELETE FROM table", "SELECT 1; DROP TABLE t"]
    {
        assert!(sql("a\n1\n", query).is_err(), "{query}");
    }
    let folder = Folder::new(&[("keys.csv", "a\n1\n")]);
    folder.write("../outside.csv", "a\n1\n");
    assert!(call(&folder, "sql", json!({ "query": "SELECT * FROM \"../outside.csv\"" })).is_err());
    let (endless, stopped) =
        ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT MAX(i) FROM n", Default::default());
    assert_has(&failure(super::run(&folder.cx, endless, std::time::Duration::ZERO, &stopped)), "was stopped");
}

#[test]
fn json_and_csv_are_joined_and_a_result_is_written_in_either() {
    let folder = Folder::new(&[
        ("data/my orders.csv", "id,who\n7,a\n8,b\n"),
        ("people.json", r#"{"all": [{"key": "b", "name": "Bo"}]}"#),
    ]);
    let query = "SELECT o.id, name FROM \"my orders.csv\" o JOIN people ON people.key = o.who";
    assert_eq!(call(&folder, "sql", json!({ "query": query })).unwrap(), "id,name\n8,Bo");
    call(&folder, "export_table", json!({ "query": query, "to": "out.json" })).unwrap();
    assert_eq!(folder.read("out.json").parse::<serde_json::Value>().unwrap(), json!([{ "id": 8, "name": "Bo" }]));
}

#[test]
fn a_row_of_units_is_no_data_and_a_row_of_missing_values_is() {
    for text in ["id,mass\n,mg\na,2\nb,4\n", "t,mass\ns,(µg)\n1,2\n2,4\n", "id;mass\n[-];[m2]\na;2\nb;4\n"] {
        assert_has(&sql(text, "SELECT COUNT(*) AS n FROM table").unwrap(), "n is 2.\nThe row");
    }
    assert_eq!(value("id,mass\na,n/a\nb,2\nc,4\n", "SELECT COUNT(*) FROM table"), "3");
}

#[test]
fn a_value_that_is_sought_in_the_wrong_column_is_pointed_to() {
    let result = sql("car,place,state\nA,first,Running\nB,last,Crash\n", "SELECT car FROM table WHERE place = 'Crash'");
    assert_has(&result.unwrap(), "No place is 'Crash', but the column state has that.");
}

/// What `plot` says, and how many series can be seen left of the legend.
fn plot(table: &str, mut arguments: serde_json::Value) -> anyhow::Result<(String, usize)> {
    let folder = Folder::new(&[("my table.csv", table)]);
    (arguments["path"], arguments["to"]) = ("my table.csv".into(), "out/a.png".into());
    let told = call(&folder, "plot", arguments.clone())?;
    assert_has(&failure(call(&folder, "plot", arguments)), "exists");
    let picture = image::open(folder.path("out/a.png"))?.crop_imm(0, 0, 720, 560).into_rgb8();
    let is_seen = |colour: &&u32| picture.pixels().any(|pixel| pixel.0 == colour.to_be_bytes()[1..]);
    Ok((told, super::chart::COLOURS.iter().filter(is_seen).count()))
}

#[test]
fn a_plot_has_a_series_for_each_group_or_column_however_the_table_was_saved() {
    let long = "样品;T (K);R\n甲<&>;20;1,5\n乙;10;2\n丙;10;3\n甲<&>;10;1\n乙;20;2,5\n丙;20;\n";
    for kind in ["line", "scatter", "bar"] {
        let (told, seen) = plot(long, json!({ "x": "T (K)", "y": ["r"], "group": "样品", "kind": kind })).unwrap();
        assert!(seen == 3 && told.contains("3 series: 甲<&>, 乙, 丙. It lacks 1 empty value."), "{kind}: {told}");
    }
    let wide = "day,a,b\n28.09.2025,1e-12,2e-12\n30.09.2025,3e-12,5e-12\n";
    assert_eq!(plot(wide, json!({ "x": "day", "y": ["a", "b"] })).unwrap().1, 2);
    assert_eq!(plot("x,y\n1,1\n", json!({ "x": "x", "y": ["y"] })).unwrap().1, 1);
    let sums = plot(long, json!({ "x": "样品", "y": ["R"], "kind": "bar" })).unwrap();
    assert!(sums.0.contains("Σ R") && sums.1 == 1, "{sums:?}");
}

#[test]
fn a_plot_that_would_mislead_says_what_to_change() {
    let table: String = (0..50).map(|n| format!("\nn{n},{},{n}", n % 2)).collect();
    for (arguments, advice) in [
        (json!({ "x": "t", "y": ["r"] }), "as group"),
        (json!({ "x": "t", "y": ["r"], "group": "name" }), "over 12 series"),
        (json!({ "x": "name", "y": ["r"] }), "over 40 values"),
        (json!({ "x": "r", "y": ["name"] }), "has to be numbers"),
        (json!({ "x": "r", "y": ["ohms` FROM x --"] }), "Use these columns"),
    ] {
        assert_has(&failure(plot(&format!("name,t,r{table}"), arguments)), advice);
    }
}

#[test]
fn a_grouping_that_would_give_any_one_row_s_value_is_refused() {
    let rain = |query: &str| sql("town,mm\nOslo,1\nOslo,2\n", query);
    assert_has(&failure(rain("SELECT mm FROM table WHERE town = 'Oslo' GROUP BY town")), "use SUM(mm)");
    for sound in ["town FROM table GROUP BY town", "town FROM table GROUP BY 1", "SUM(mm) FROM table GROUP BY town"] {
        assert!(rain(&format!("SELECT {sound}")).is_ok(), "{sound}");
    }
}

#[test]
fn tables_are_joined_by_the_columns_whose_values_point_to_a_key() {
    let joins = |a: &str, b: &str| {
        let folder = Folder::new(&[("a.csv", a), ("b.csv", b)]);
        super::joins(&folder.cx, &["a.csv".into(), "b.csv".into()])
    };
    let people = "id,name\n1,Ana\n2,Bo\n3,Cy\n";
    assert_eq!(joins(people, "id,person_id,kg\n1,3,2\n2,1,1\n3,3,1\n4,2,3\n"), ["b JOIN a ON b.person_id = a.id"]);
    assert_eq!(joins("who,kg\nBo,2\nBo,1\nDi,1\nCy,4\n", people), ["a JOIN b ON a.who = b.name"]);
    assert_eq!(joins(people, "site,kg\nOslo,1\nBern,2\nRiga,3\n"), [""; 0]);
    assert_eq!(joins(people, people), [""; 0]);
}

#[test]
fn a_column_that_is_in_another_table_is_told_with_the_join_that_reaches_it() {
    let folder =
        Folder::new(&[("loads.csv", "who,kg\nBo,2\nCy,1\nBo,4\n"), ("crew.csv", "name,town\nBo,Oslo\nCy,Bern\n")]);
    let sql = |query: &str| call(&folder, "sql", json!({ "query": query }));
    let join = "FROM loads JOIN crew ON loads.who = crew.name";
    for column in ["town", "crew.town"] {
        assert_has(&failure(sql(&format!("SELECT SUM(kg) FROM loads WHERE {column} = 'Oslo'"))), join);
    }
    assert_eq!(sql(&format!("SELECT SUM(kg) {join} WHERE town = 'Oslo'")).unwrap(), "SUM(kg) is 6.");
    assert_has(&failure(sql("SELECT age FROM loads")), "Use these columns");
}
