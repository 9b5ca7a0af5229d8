//! The words, literals and signs of an expression.

use winnow::ascii::{digit0, digit1};
use winnow::combinator::{alt, dispatch, fail, opt, peek, repeat};
use winnow::error::EmptyError;
use winnow::prelude::*;
use winnow::token::{any, one_of, take_till, take_until, take_while};

use super::expression::{Connective, Place};

type Scanned<T> = Result<T, EmptyError>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// What stands between the quotes, in which a quote is still doubled.
    Text(&'a str),
    Whole(&'a str),
    Fraction(&'a str),
    Sign(&'a str),
    Bool(bool),
    Connective(Connective),
    Has(Place),
    Between,
    In,
    Is,
    Not,
    Null,
    End,
}

const KEYWORDS: [(&str, Token<'static>); 12] = [
    ("AND", Token::Connective(Connective::And)),
    ("OR", Token::Connective(Connective::Or)),
    ("NOT", Token::Not),
    ("IS", Token::Is),
    ("IN", Token::In),
    ("NULL", Token::Null),
    ("BETWEEN", Token::Between),
    ("TRUE", Token::Bool(true)),
    ("FALSE", Token::Bool(false)),
    ("CONTAINS", Token::Has(Place::Anywhere)),
    ("STARTSWITH", Token::Has(Place::Start)),
    ("ENDSWITH", Token::Has(Place::End)),
];

/// Skips spaces and comments. Two dashes start a comment only if a line end follows.
pub(super) fn skip_blanks(input: &mut &str) {
    let line = ("--", take_till(0.., ['\n', '\r']), any).void();
    let block = ("/*", take_until(0.., "*/"), "*/").void();
    let spaces = take_while(1.., [' ', '\t', '\n', '\r', '\x0c']).void();
    let _: Scanned<()> = repeat(0.., alt((spaces, line, block))).parse_next(input);
}

/// Takes the next token, or says why there is none.
pub(super) fn next<'a>(input: &mut &'a str) -> Result<Token<'a>, String> {
    let start = *input;
    let Some(first) = start.chars().next() else { return Ok(Token::End) };
    token(input).map_err(|_| match first {
        '\'' => "the string has no closing quote".into(),
        '"' => "a string takes single quotes".into(),
        '!' => "\"not equal\" is written <>".into(),
        '/' if start.starts_with("/*") => "the comment has no end".into(),
        _ => format!("{first:?} is allowed only inside a string"),
    })
}

fn token<'a>(input: &mut &'a str) -> Scanned<Token<'a>> {
    dispatch! { peek(any);
        'a'..='z' | 'A'..='Z' | '_' | '$' => word,
        '0'..='9' | '.' => number,
        '\'' => text,
        '<' | '>' => alt(("<>", "<=", ">=", "<", ">")).map(Token::Sign),
        '=' | '(' | ')' | ',' | '+' | '-' => any.take().map(Token::Sign),
        _ => fail,
    }
    .parse_next(input)
}

fn word<'a>(input: &mut &'a str) -> Scanned<Token<'a>> {
    let word = take_while(1.., ('a'..='z', 'A'..='Z', '0'..='9', '_', '$')).parse_next(input)?;
    let keyword = KEYWORDS.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(word));
    Ok(keyword.map_or(Token::Name(word), |(_, token)| *token))
}

/// A whole number has no leading zero, and may end in `L` unless it is 0.
fn number<'a>(input: &mut &'a str) -> Scanned<Token<'a>> {
    let exponent = || (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1);
    let fraction = alt((
        (digit1, '.', digit0, opt(exponent())).take(),
        ('.', digit1, opt(exponent())).take(),
        (digit1, exponent()).take(),
    ));
    let whole = alt(("0", (digit1, opt(one_of(['l', 'L']))).map(|(digits, _)| digits)));
    alt((fraction.map(Token::Fraction), whole.map(Token::Whole))).parse_next(input)
}

fn text<'a>(input: &mut &'a str) -> Scanned<Token<'a>> {
    let inside = repeat::<_, _, (), _, _>(0.., alt((take_till(1.., '\''), "''"))).take();
    ('\'', inside, '\'').map(|(_, inside, _)| Token::Text(inside)).parse_next(input)
}
